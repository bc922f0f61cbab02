from tensorcli.cli.inputs import say_notes
from tensorcli.cli.options import Picking
from tensorcli.cli.stage import Stage
from tensorcli.errors import DamagedFile, TensorError, UnsupportedFile
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.outcome import shown_in
from tensorcli.opening import separate_pattern
from tensorcli.ops.selection import excluding, mark_picked
from tensorcli.ops.verify import verify
from tensorcli.render import console, records
from tensorcli.render.table import Column, table
from tensorcli.text import counted, public_name, size_text, without_secrets

_EXIT_CODES = {"ok": 0, "damaged": 1, "unsupported": 2, "error": 2}
_STATUSES: dict[type, str] = {DamagedFile: "damaged", UnsupportedFile: "unsupported"}
_COLUMNS = [Column("source", style="cyan"), Column("status", style="bold"), Column("detail")]


def command(stage: Stage, picking: Picking) -> int:
    """Read everything, and report every damaged file. Exits 1 if there is one.

    It checks structure, CRCs, a checkpoint's index and a view's stamps, and has the official reader open
    each safetensors file. .npy and safetensors hold no checksum, so compare hashes to check their values.

    \b
    Examples:
      tensorcli verify checkpoint/ data/*.npz
      find . -name '*.safetensors' | tensorcli verify --files-from - --json
    """
    how, paths = stage.options(), [bundle.origin.path for bundle in stage.given]
    opened: dict[int, Bundle] = dict(enumerate(stage.given))
    verdicts: dict[int, tuple[str, str]] = {}
    for source in stage.names:
        path = public_name(separate_pattern(source)[0])
        try:
            for bundle in stage.open_source(source, how):
                opened[len(paths)] = bundle
                paths.append(bundle.origin.path if bundle.origin.component else path)
        except TensorError as error:
            verdicts[len(paths)] = _verdict(error)
            paths.append(path)
    bundles = mark_picked(excluding(list(opened.values()), stage.inputs.exclude or ()), picking.pick)
    say_notes(bundles, stage.printing)
    with console.progress(stage.printing.quiet):
        for number, bundle in zip(opened, bundles):
            try:
                verdicts[number] = (
                    "ok",
                    f"{counted(len(shown_in(bundle)), 'tensor')}, {size_text(verify(bundle))}",
                )
            except TensorError as error:
                verdicts[number] = _verdict(error)

    rows = []
    for number, (status, detail) in sorted(verdicts.items()):
        rows.append([paths[number], status, detail.removeprefix(f"{paths[number]}: ")])
    if stage.printing.json:
        for path, status, detail in rows:
            ok = status == "ok"
            records.print_record({"path": path, "ok": ok, "status": status, "cause": None if ok else detail})
    else:
        console.show(table(_COLUMNS, rows))
    return max(_EXIT_CODES[status] for status, _ in verdicts.values())


def _verdict(error: TensorError) -> tuple[str, str]:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), "error")
    return status, without_secrets(str(error))
