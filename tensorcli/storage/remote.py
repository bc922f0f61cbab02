"""A URL as one more kind of source: ranges are merged, fetched in parallel, retried and checked."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextvars import copy_context
from threading import Event, Lock

from tensorcli import waiting
from tensorcli.errors import TensorError, about
from tensorcli.storage.hub import Hub
from tensorcli.storage.protocols import S3, Store, Version, Web
from tensorcli.storage.retries import Replaced, patiently
from tensorcli.storage.sources import Source, slots
from tensorcli.text import public_name

STORES: dict[str, Store] = {**dict.fromkeys(("http", "https"), Web()), "s3": S3(), "hf": Hub()}
_REQUEST = 2 << 20  # a longer range is fetched as several at once
_IN_FLIGHT = 8
_GROUP = 1 << 20  # small neighbouring ranges are fetched together, up to this much
_KEPT_GROUPS = 16 << 20


def _store_of(url: str) -> Store:
    scheme = url.partition("://")[0].lower()
    if scheme not in STORES:
        raise TensorError(f"{scheme}:// cannot be read", "a URL starts with https://, s3:// or hf://")
    return STORES[scheme]


class Remote(Source):
    remote = True
    gap = 16 << 10

    def __init__(self, url: str, name: str, version: Version) -> None:
        self.url, self.name, self.version, self.size = url, name, version, version.size
        self.expect(())

    def __reduce__(self) -> tuple[object, ...]:
        return Remote, (self.url, self.name, self.version)

    @property
    def identity(self) -> object:
        return self.url  # not its name, which lacks the query that may choose a version

    def expect(self, spans: Iterable[tuple[int, int]]) -> None:
        groups: list[tuple[int, int]] = []
        for low, high in sorted(span for span in spans if 0 < span[1] - span[0] <= _GROUP // 4):
            if groups and low - groups[-1][1] <= self.gap and high - groups[-1][0] <= _GROUP:
                low, high = groups[-1][0], max(groups.pop()[1], high)
            groups.append((low, min(high, self.size)))
        self._groups, self._lock = groups, Lock()
        self._fetched: dict[tuple[int, int], bytes] = {}
        self._kept = 0

    def read_runs(self, offsets: Sequence[int], length: int, into: memoryview) -> None:
        pieces = [
            (offset + skip, slot[skip : skip + _REQUEST])
            for offset, slot in zip(offsets, slots(into, len(offsets), length))
            for skip in range(0, length, _REQUEST)
        ]
        if len(pieces) == 1:
            self._fill(pieces[0])
            return
        own, context = Event(), copy_context()
        context.run(waiting.stop.set, waiting.stop.get() or own)
        pool = ThreadPoolExecutor(_IN_FLIGHT)
        try:
            pending = {pool.submit(context.copy().run, self._fill, piece) for piece in pieces}
            while pending:
                done, pending = wait(pending, waiting.ALERT, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        finally:
            own.set()
            pool.shutdown(cancel_futures=True)

    def _fill(self, piece: tuple[int, memoryview]) -> None:
        start, into = piece
        end = start + len(into)
        at = bisect_right(self._groups, (start, self.size))
        low, high = self._groups[at - 1] if at else (0, 0)
        group = self._group(low, high) if end <= high else b""
        into[:] = group[start - low : end - low] if group else self._fetch(start, end)

    def _group(self, low: int, high: int) -> bytes:
        """Each is fetched once. If it has been dropped since, its ranges are fetched one by one."""
        with self._lock:
            if (low, high) not in self._fetched:
                if self._kept > _KEPT_GROUPS:
                    self._fetched, self._kept = dict.fromkeys(self._fetched, b""), 0
                self._fetched[low, high] = self._fetch(low, high)
                self._kept += high - low
            return self._fetched[low, high]

    def _fetch(self, start: int, end: int) -> bytes:
        def once() -> bytes:
            data = _store_of(self.url).fetch(self.url, self.version, start, end)
            if len(data) != end - start:
                raise ConnectionError(f"{len(data):,} bytes came, for a range of {end - start:,}")
            return data

        with about(self.name):
            try:
                return patiently(once)
            except Replaced:
                raise self.changed() from None

    def check_unchanged(self) -> None:
        """Every fetch has checked the version itself. All that is left is to let go of the groups."""
        self.expect(())


class RemoteFolder:
    def __init__(self, url: str, name: str) -> None:
        self.url, self.name, self._store = url, name, _store_of(url)
        self.listable = self._store.listable
        self._asked: dict[str, bool] = {}

    def names(self, likely: Collection[str] = ()) -> list[str]:
        if not self.listable:
            return sorted(filter(self.has, likely))
        return patiently(lambda: self._store.names(self.url))

    def has(self, name: str) -> bool:
        if name not in self._asked:
            self._asked[name] = patiently(lambda: self._store.exists(self._store.child(self.url, name)))
        return self._asked[name]

    def open(self, name: str) -> Remote:
        with about(shown := self._shown(name)):
            found = _open(self._store.child(self.url, name), shown)
            if not isinstance(found, Remote):
                raise TensorError("it is a folder")
        return found

    def inside(self, name: str) -> "RemoteFolder":
        return RemoteFolder(self._store.child(self.url, name.rstrip("/")), self._shown(name.rstrip("/")))

    def _shown(self, name: str) -> str:
        return f"{self.name.rstrip('/')}/{name}"


def _open(url: str, name: str) -> Remote | RemoteFolder:
    version = patiently(lambda: _store_of(url).version(url))
    return RemoteFolder(url, name) if version is None else Remote(url, name, version)


def locate(url: str) -> Remote | RemoteFolder:
    return _open(patiently(lambda: _store_of(url).pinned(url)), public_name(url))


def folder_of(source: Source) -> RemoteFolder:
    assert isinstance(source, Remote)
    return RemoteFolder(_store_of(source.url).parent(source.url), source.name.rpartition("/")[0])
