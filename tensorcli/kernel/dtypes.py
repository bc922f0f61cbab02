"""The element types, in one table, and every way that people spell them."""

from typing import Literal, NamedTuple

from tensorcli.errors import TensorError
from tensorcli.text import nearest, shortened

Kind = Literal["bool", "int", "float", "complex", "opaque"]


class DType(NamedTuple):
    name: str
    bits: int
    kind: Kind
    big_endian: bool = False
    # An opaque item (record, string, date) is carried by its .npy descr, and that of its little-endian twin.
    descr: str = ""
    little_descr: str = ""
    order_named: bool = False  # it is big-endian because the user wrote '>', not because a file is

    def __str__(self) -> str:
        return f"{self.name} (big-endian)" if self.big_endian else self.name

    @property
    def packed(self) -> bool:
        """Whether values share bytes."""
        return self.bits % 8 != 0

    @property
    def word_bits(self) -> int:
        """The width that byte order and alignment apply to."""
        return self.bits // 2 if self.kind == "complex" else self.bits

    def little(self) -> "DType":
        if not self.big_endian:
            return self
        return self._replace(big_endian=False, descr=self.little_descr, order_named=False)

    def big(self, named: bool = False) -> "DType":
        return self._replace(big_endian=True, order_named=named) if self.bits > 8 else self

    def as_found(self) -> "DType":
        """As a file would give it."""
        return self._replace(order_named=False)


# name, bits, kind, safetensors' name, numpy's code
_TABLE: list[tuple[str, int, Kind, str, str]] = [
    ("bool", 8, "bool", "BOOL", "b1"),
    ("uint8", 8, "int", "U8", "u1"),
    ("int8", 8, "int", "I8", "i1"),
    ("uint16", 16, "int", "U16", "u2"),
    ("int16", 16, "int", "I16", "i2"),
    ("uint32", 32, "int", "U32", "u4"),
    ("int32", 32, "int", "I32", "i4"),
    ("uint64", 64, "int", "U64", "u8"),
    ("int64", 64, "int", "I64", "i8"),
    ("float4_e2m1fn", 4, "float", "F4", ""),
    ("float6_e2m3fn", 6, "float", "F6_E2M3", ""),
    ("float6_e3m2fn", 6, "float", "F6_E3M2", ""),
    ("float8_e4m3fn", 8, "float", "F8_E4M3", ""),
    ("float8_e4m3fnuz", 8, "float", "F8_E4M3FNUZ", ""),
    ("float8_e5m2", 8, "float", "F8_E5M2", ""),
    ("float8_e5m2fnuz", 8, "float", "F8_E5M2FNUZ", ""),
    ("float8_e8m0fnu", 8, "float", "F8_E8M0", ""),
    ("bfloat16", 16, "float", "BF16", ""),
    ("float16", 16, "float", "F16", "f2"),
    ("float32", 32, "float", "F32", "f4"),
    ("float64", 64, "float", "F64", "f8"),
    ("float128", 128, "float", "", "f16"),
    ("complex64", 64, "complex", "C64", "c8"),
    ("complex128", 128, "complex", "", "c16"),
    ("complex256", 256, "complex", "", "c32"),
]
DTYPES = {name: DType(name, bits, kind) for name, bits, kind, _, _ in _TABLE}
SAFETENSORS_NAMES = {name: tag for name, _, _, tag, _ in _TABLE if tag}
NUMPY_CODES = {name: code for name, _, _, _, code in _TABLE if code}
BY_SAFETENSORS_NAME = {tag: DTYPES[name] for name, tag in SAFETENSORS_NAMES.items()}
BY_NUMPY_CODE = {code: DTYPES[name] for name, code in NUMPY_CODES.items()}
UINT8 = DTYPES["uint8"]
INT64 = DTYPES["int64"]

_NICKNAMES = {
    **{tag.lower(): name for name, tag in SAFETENSORS_NAMES.items()},
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "?": "bool",
    "c128": "complex128",
    "double": "float64",
    "float4": "float4_e2m1fn",
    "fp4": "float4_e2m1fn",
    "half": "float16",
    "long": "int64",
    "longdouble": "float128",
    "short": "int16",
    "single": "float32",
    "torch.float": "float32",
    "torch.int": "int32",
}
_AMBIGUOUS = {
    "f4": "float32 (4 bytes) or float4_e2m1fn (4 bits)",
    "f8": "float64 (8 bytes) or a float8 such as float8_e4m3fn (8 bits)",
    "i4": "int32 (4 bytes) or int4 (4 bits, which no format here holds)",
    "i8": "int64 (8 bytes) or int8 (8 bits)",
    "u4": "uint32 (4 bytes) or uint4 (4 bits, which no format here holds)",
    "u8": "uint64 (8 bytes) or uint8 (8 bits)",
    "float": "float64 (numpy) or float32 (torch)",
    "int": "int64 (numpy) or int32 (torch)",
    **dict.fromkeys(["float8", "fp8"], "float8_e4m3fn or float8_e5m2"),
}


def parse_dtype(spelling: object) -> DType:
    """Read any usual spelling, or numpy's or torch's own dtype. A leading `>` means big-endian."""
    if isinstance(spelling, DType):
        return spelling
    word = str(getattr(spelling, "__name__", spelling)).strip()
    if word[:1] in ("<", ">", "=", "|"):
        dtype = BY_NUMPY_CODE.get(word[1:]) or _by_name(word[1:])
        return dtype.big(named=True) if word[0] == ">" else dtype
    return _by_name(word)


def _by_name(word: str) -> DType:
    if word in BY_SAFETENSORS_NAME:
        return BY_SAFETENSORS_NAME[word]
    lower = word.lower()
    if lower in _AMBIGUOUS:
        raise TensorError(f"the dtype '{word}' could mean {_AMBIGUOUS[lower]}", "write the full name")
    library, _, bare = lower.rpartition(".")
    if library not in ("torch", "np", "numpy", "ml_dtypes", "paddle", "jnp"):
        bare = lower
    name = _NICKNAMES.get(lower) or _NICKNAMES.get(bare, bare)
    if dtype := DTYPES.get(name) or BY_NUMPY_CODE.get(word):
        return dtype
    close = nearest(bare, DTYPES)
    hint = f"did you mean {' or '.join(close)}?" if close else f"the dtypes are {', '.join(DTYPES)}"
    raise TensorError(f"unknown dtype '{shortened(word)}'", hint)
