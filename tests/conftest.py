import json
import os
import shlex
from collections import Counter

import pytest

from tensorcli.cli.app import run
from tensorcli.engine import tuning
from tensorcli.engine.routes import inflate, small, sweep, tile, two_pass, unbroken
from tensorcli.storage import extents, members, sources

pytest.register_assert_rewrite("tests.support")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the many subprocesses compiles the package again


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Cli:
    """The command line, in this process."""

    def __init__(self, capfd):
        self.capfd = capfd

    def __call__(self, line, *words, status=0):
        code = run([*shlex.split(line), *map(str, words)])
        self.out, self.err = self.capfd.readouterr()
        assert code == status, self.err
        return self.out

    def json(self, line, *words, status=0):
        return json.loads(self(line, *words, "--json", status=status), parse_constant=pytest.fail)

    def refuses(self, line, *phrases):
        """Exit code 2, a message with those phrases, and not one file changed."""
        from tests.support import snapshot

        before = snapshot()
        assert self(line, status=2) == ""
        for phrase in phrases:
            assert phrase in self.err
        assert snapshot() == before


@pytest.fixture
def cli(capfd):
    return Cli(capfd)


@pytest.fixture
def shrink(monkeypatch):
    """Scale the engine's sizes down, so that tiny tensors take the routes of huge ones."""

    def apply(unit):
        sizes = {
            "BLOCK": 16,
            "REMOTE_BLOCK": 16,
            "WINDOW": 24,
            "TILE": 48,
            "HEAP_BLOCK": 12,
            "JOB": 32,
            "ARRAY": 512,
            "SHORT_READ": 2,
            "COMPUTED_GAP": 4,
            "SHORT_WRITE": 24,
            "LONG_WRITE": 32,
            "ROW": 4,
        }
        for name, size in sizes.items():
            monkeypatch.setattr(tuning, name, size * unit)
        monkeypatch.setattr(tuning, "LARGE_FILE", 8 * unit)
        monkeypatch.setattr(tuning, "WORTH_A_THREAD", 0)
        monkeypatch.setattr(tuning, "WORKERS", 2)
        monkeypatch.setattr(tuning, "FEW_ROWS", 8)
        monkeypatch.setattr(tuning, "FEW_MOVES", 4)
        monkeypatch.setattr(extents, "CHUNK", 7 * unit)
        monkeypatch.setattr(members, "CHUNK", 7 * unit)

    return apply


@pytest.fixture
def routes(monkeypatch):
    """How many tasks took each route, and how many scratch files were written to."""
    taken = Counter()

    def count(name, kind, method):
        real = getattr(kind, method)
        monkeypatch.setattr(kind, method, lambda *arguments: taken.update([name]) or real(*arguments))

    tasks = {"range": unbroken.Ranges, "sweep": sweep.Sweep, "tile": tile.Tiles, "two-pass": two_pass.TwoPass}
    for name, task in (tasks | {"small": small.Small, "inflate": inflate.Inflation}).items():
        count(name, task, "run")
    count("spill", sources.Scratch, "descriptor")
    return taken
