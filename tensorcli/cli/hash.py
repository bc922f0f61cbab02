from tensorcli.cli.options import Picking
from tensorcli.cli.stage import Stage
from tensorcli.errors import about
from tensorcli.graph.outcome import shown_in
from tensorcli.ops.hash import digests
from tensorcli.render import console, findings, layouts, records


def command(stage: Stage, picking: Picking) -> int:
    """SHA-256 of each tensor's bytes, the same in every format.

    The bytes are taken in C order and little-endian.

    \b
    Examples:
      tensorcli hash model.safetensors
      tensorcli hash emb.npy --json | jq -r '.tensors[0].sha256'
    """
    for bundle in stage.to_look_at(picking):
        tensors = shown_in(bundle)
        with about(bundle.origin.path), console.progress(stage.printing.quiet):
            found = digests(tensors)
        if stage.printing.json:
            records.print_bundle(bundle, ((name, tensors[name], {"sha256": found[name]}) for name in found))
        else:
            console.show([layouts.title(bundle), *findings.hash_table(tensors, found)])
    return 0
