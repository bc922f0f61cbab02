"""Formats declare what they hold. This decides, for all of them, what to keep, convert or refuse."""

import shlex

from tensorcli.errors import TensorError, about
from tensorcli.formats import SERIES
from tensorcli.formats.base import Format
from tensorcli.formats.kinds import KINDS, kind_of
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import picked_in
from tensorcli.graph.tensor import Tensor
from tensorcli.kernel.dtypes import SAFETENSORS_NAMES
from tensorcli.models.quantised import Units
from tensorcli.text import listed


def fit(bundle: Bundle, format: Format, notes: list[str]) -> Bundle:
    """What the format will be given. Whatever that changes is added to `notes`."""
    if format.one_tensor and not (format.kinds and bundle.metadata.get("kind") in KINDS):
        bundle = _the_one_tensor(bundle, format)
    if kind_of(bundle) != "dense" and not format.kinds:
        raise _cannot_hold_kind(bundle, format)
    if copied := [alias for alias in bundle.aliases if not format.holds_alias(alias, bundle)]:
        notes.append(
            f"{format.name} cannot hold these ties, so each is a tensor of its own: {listed(copied)}"
        )
        bundle = bundle.untied(set(copied))
    if bundle.metadata and not format.metadata and kind_of(bundle) == "dense":
        notes.append(f"{format.name} holds no metadata, so this is left out: {listed(bundle.metadata)}")

    swapped = {}
    for name, tensor in bundle.tensors.items():
        stored = format.stored_dtype(tensor, bundle)
        if stored is None:
            with about(bundle.origin.path, name):
                raise _cannot_hold_dtype(tensor, name if len(bundle) > 1 else None, format)
        if stored != tensor.layout.dtype:
            swapped[name] = tensor.cast(stored)
    if not swapped:
        return bundle
    notes.append(f"big-endian data is written to {format.name} as little-endian, with the same values")
    return bundle.with_tensors({**bundle.tensors, **swapped}, bundle.aliases)


def _the_one_tensor(bundle: Bundle, format: Format) -> Bundle:
    if len(bundle) == 1:
        return bundle
    picked = picked_in(bundle)
    if len(picked) == 1:
        return bundle.with_tensors(picked, {})
    if kind_of(bundle) != "dense":
        raise _cannot_hold_kind(bundle, format)
    unit_hint = "; --as-stored takes a quantised weight without its scales" if Units(bundle) else ""
    joining = "join them with concat; " if bundle.origin.format == SERIES else ""
    raise TensorError(
        f"a {format.name} file holds one tensor, but there are {len(picked):,}: {listed(picked) or 'none'}",
        f"{joining}pick one with -t NAME; write a file for each with -o 'out/{{name}}.{format.name}' "
        f"(for a split's parts, {{i}}); or write .safetensors{unit_hint}",
    )


def _cannot_hold_kind(bundle: Bundle, format: Format) -> TensorError:
    return TensorError(
        f"{format.name} cannot hold a {kind_of(bundle)} tensor ({listed(bundle)})",
        "write .safetensors, .tview or .pdtensor; or take the values alone, with -t value",
    )


def _cannot_hold_dtype(tensor: Tensor, among_others: str | None, format: Format) -> TensorError:
    other = ".safetensors" if tensor.dtype.name in SAFETENSORS_NAMES else ".npy or .npz"
    cause = f"{format.name} cannot hold {tensor.dtype.name}"
    pick = "" if among_others is None else f" -t {shlex.quote(among_others)}"
    return TensorError(cause, f"write {other}, or keep the bits with: view --dtype uint8{pick}")
