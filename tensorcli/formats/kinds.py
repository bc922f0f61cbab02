"""Paddle's LoD and SelectedRows are bundles of a `value` and its indices, marked in the metadata."""

from tensorcli.graph.bundle import Bundle

KINDS = {"lod": "lod0", "selected_rows": "rows"}  # each with the first of its indices


def kind_of(bundle: Bundle) -> str:
    kind = bundle.metadata.get("kind", "")
    return kind if "value" in bundle and KINDS.get(kind) in bundle else "dense"
