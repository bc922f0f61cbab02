"""Say what a file is, when it is not what it claims to be."""

import os
import re
import shlex

from tensorcli.errors import DamagedFile, TensorError, UnsupportedFile
from tensorcli.formats import EXTENSIONS
from tensorcli.storage.sources import File, Source
from tensorcli.text import shortened

_WITH_HEADERS = {*(extension for extension, name in EXTENSIONS.items() if name != "raw"), ".pdiparams"}
_FETCH_AGAIN = "the download did not work; fetch it again"
PICKLE_HINT = (
    "a pickle can run code, so tensorcli never opens one; "
    "if you trust it, load it with the library that wrote it and save it as safetensors"
)
_FAILED_DOWNLOADS = [
    (rb"version https://\S*(git-lfs|hawser)", "a Git LFS pointer, not the file itself", "run: git lfs pull"),
    (rb"/annex/objects/", "a git-annex pointer, not the file itself", "run: git annex get"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|!--|html|head|body)", "an HTML web page", _FETCH_AGAIN),
    (rb"\s*<\?xml", "XML text, perhaps a server's error reply", _FETCH_AGAIN),
    (rb"(\xef\xbf\xbd|\xc2\x93|\?)NUMPY", "a .npy file ruined by being copied as text", "copy it as binary"),
]
_OTHER_FORMATS = [
    (rb"\x80[\x02-\x05][\x8a\x95}\](c]", "a Python pickle, as torch.save and paddle.save write", PICKLE_HINT),
    (rb"\x89HDF", "an HDF5 file, which is not a format that tensorcli reads", ""),
    (rb"GGUF", "a GGUF file, which is not a format that tensorcli reads", ""),
]
_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh91AY": "bzip2"}
_RAW_HINT = "if it is headerless data, add --raw DTYPE (and --offset BYTES to skip a header)"


def misfit(source: Source, cause: str, hint: str = "") -> TensorError:
    """It is damaged if its name promises a format that it is not in. Otherwise it is just something else."""
    extension = os.path.splitext(source.name)[1].lower()
    promised = not extension or extension in _WITH_HEADERS or source.name.endswith(".index.json")
    return (DamagedFile if promised else UnsupportedFile)(cause, hint)


def explain(source: Source) -> TensorError:
    head = source.read(0, 4096)
    if not head:
        return DamagedFile("it is empty (0 bytes)", "whatever wrote it did not finish")
    for signatures, kind in ((_FAILED_DOWNLOADS, DamagedFile), (_OTHER_FORMATS, UnsupportedFile)):
        for signature, what, hint in signatures:
            if re.match(signature, head):
                return kind(f"it is {what}", hint)
    for magic, program in _COMPRESSIONS.items():
        if head.startswith(magic):
            hint = f"unpack it first, with {program} -d"
            if isinstance(source, File):
                hint = f"unpack it in a pipe: {program} -d < {shlex.quote(source.name)} | tensorcli info -"
            return UnsupportedFile(f"it is {program}-compressed", hint)
    if not any(head):
        cause = f"it starts with {len(head):,} zero bytes, like a download that was reserved but never filled"
        return misfit(source, cause, _RAW_HINT)
    text = head.decode(errors="ignore")
    if len(text) > len(head) // 2 and "".join(text.split()).isprintable() and head[0] != 0x93:
        return misfit(source, f'it is text, not a tensor file: "{shortened(" ".join(text.split()))}"')
    if len(head) <= 8:
        cause = f"the file is truncated: {len(head)} bytes are too short for any header"
        return misfit(source, cause, _RAW_HINT)
    return misfit(source, "unknown format: it is not a .npy, .npz, safetensors or view file", _RAW_HINT)
