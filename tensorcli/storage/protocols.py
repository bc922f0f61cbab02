"""What a kind of URL must do, and how https:// and s3:// do it on fsspec, to read one version of a file."""

import re
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from tensorcli.errors import TensorError, missing_extra
from tensorcli.storage.retries import Replaced, Status

SECONDS = 30  # of silence from a server, before a request has failed
_OPTIONS: dict[str, dict[str, Any]] = {
    "s3": {"use_listings_cache": False},  # a cached ETag would be of an older version
    "https": {"encoded": True, "client_kwargs": {"trust_env": True}},  # .netrc and proxies
}
_VERSION_ID = "?versionId="
EXPIRED = (400, 401, 403, 404, 410)  # what a signed address may answer once its time is up


class Version(NamedTuple):
    size: int
    etag: str | None = None
    modified: str | None = None
    redirected: bool = False


class Store:
    listable = True

    def pinned(self, url: str) -> str:
        return url

    def child(self, url: str, name: str) -> str:
        return f"{url.rstrip('/')}/{name}"

    def parent(self, url: str) -> str:
        return url.rpartition("/")[0]

    def names(self, url: str) -> list[str]:
        """A folder's name ends in /."""
        raise NotImplementedError

    def exists(self, url: str) -> bool:
        raise NotImplementedError

    def version(self, url: str) -> Version | None:
        """None for a folder."""
        raise NotImplementedError

    def fetch(self, url: str, version: Version, start: int, end: int) -> bytes:
        raise NotImplementedError


@cache
def _filesystem(scheme: str) -> Any:
    try:
        import fsspec

        return fsspec.filesystem(scheme, **_OPTIONS[scheme])
    except ImportError:
        raise missing_extra(f"reading {scheme}:// URLs", "remote") from None


class S3(Store):
    @property
    def fs(self) -> Any:
        return _filesystem("s3")

    def _object(self, url: str) -> dict[str, str]:
        """s3fs drops a ?versionId= unless it is set up to list versions, which takes more rights."""
        path, mark, version = url.partition(_VERSION_ID)
        if mark and not version:
            raise TensorError("its versionId is empty")
        bucket, key, _ = self.fs.split_path(path)
        return {"Bucket": bucket, "Key": key, **({"VersionId": unquote(version)} if mark else {})}

    def parent(self, url: str) -> str:
        if _VERSION_ID in url:
            raise TensorError(
                "a versionId is one file's, and the files that go with it would be read at their latest",
                "copy each at its version first; for the weights alone, write a file, not a folder",
            )
        return super().parent(url)

    def names(self, url: str) -> list[str]:
        # S3 may list a folder's own marker among its contents.
        entries = (e for e in self.fs.ls(url, detail=True) if e["type"] != "file" or e["name"][-1] != "/")
        return sorted(e["name"].rstrip("/").rpartition("/")[2] + "/" * (e["type"] != "file") for e in entries)

    def exists(self, url: str) -> bool:
        try:
            return self.version(url) is not None
        except (FileNotFoundError, PermissionError):  # S3 says 403 to one who may not list
            return False

    def version(self, url: str) -> Version | None:
        if _VERSION_ID in url:
            head = self.fs.call_s3("head_object", **self._object(url))
            return Version(head["ContentLength"], head["ETag"])
        info = self.fs.info(url)
        return Version(info["size"], info.get("ETag")) if info["type"] == "file" else None

    def fetch(self, url: str, version: Version, start: int, end: int) -> bytes:
        from fsspec.asyn import sync

        span = f"bytes={start}-{end - 1}"
        reply = self.fs.call_s3("get_object", **self._object(url), Range=span, IfMatch=version.etag)

        async def body() -> bytes:
            async with reply["Body"]:
                if reply.get("ETag") != version.etag:
                    raise Replaced
                check_range(reply.get("ContentRange"), start, end)
                return bytes(await reply["Body"].read())

        return bytes(sync(self.fs.loop, body))


class Web(Store):
    """fsspec's session, but not its cat_file: that takes a whole file from a server that ignores Range."""

    listable = False

    def __init__(self) -> None:
        # Where a URL led on another host. Going straight there spares a server that limits its requests.
        self._shortcuts: dict[str, str] = {}
        self._proven: dict[str, bool] = {}  # whether one has ever worked; some are good for one request

    def child(self, url: str, name: str) -> str:
        path, mark, query = url.partition("?")
        return f"{path.rstrip('/')}/{quote(name)}{mark}{query}"

    def parent(self, url: str) -> str:
        path, mark, query = url.partition("?")
        return f"{path.rpartition('/')[0]}/{mark}{query}"

    def exists(self, url: str) -> bool:
        try:
            return self.version(url) is not None
        except Status as error:
            if error.status not in (400, 401, 403, 404):  # the first three: a signature for another file
                raise
            return False

    def version(self, url: str) -> Version | None:
        # GET, not HEAD: a signed URL allows just one method.
        return None if url.partition("?")[0].endswith("/") else self._get(url, None, 0, 1)[0]

    def fetch(self, url: str, version: Version, start: int, end: int) -> bytes:
        if url in self._shortcuts and self._proven.get(url, True):
            try:
                data = self._get(self._shortcuts[url], version, start, end)[1]
                self._proven[url] = True
                return data
            except (Status, Replaced) as error:
                if isinstance(error, Status) and error.status not in EXPIRED:
                    raise
                self._proven.setdefault(url, False)
        return self._get(url, version, start, end)[1]

    def _get(self, url: str, known: Version | None, start: int, end: int) -> tuple[Version, bytes]:
        fs = _filesystem("https")
        from aiohttp import ClientTimeout
        from fsspec.asyn import sync

        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        # A weak ETag never matches, and after a redirect the ETag is another server's.
        if known and known.etag and not known.etag.startswith("W/") and not known.redirected:
            headers["If-Match"] = known.etag

        async def get() -> tuple[Version, bytes]:
            session, patience = await fs.set_session(), ClientTimeout(sock_connect=15, sock_read=SECONDS)
            address = fs.encode_url(quote(url, safe="%/:=&?~#+!$,;'@()*[]"))
            async with session.get(address, headers=headers, timeout=patience) as reply:
                if not known and (reply.status == 416 or (reply.status, reply.content_length) == (200, 0)):
                    return Version(0), b""
                if reply.status >= 400:
                    gone = known and reply.status in (404, 412, 416)
                    raise Replaced if gone else Status(reply.status, reply.headers)
                size = check_range(
                    reply.headers.get("Content-Range") if reply.status == 206 else None, start, end
                )
                now = Version(
                    size, reply.headers.get("ETag"), reply.headers.get("Last-Modified"), bool(reply.history)
                )
                if known and now._replace(redirected=known.redirected) != known:
                    raise Replaced
                if reply.url.origin() != address.origin():
                    self._shortcuts[url] = str(reply.url)
                return now, await reply.content.readexactly(end - start)

        return sync(fs.loop, get)  # type: ignore[no-any-return]


def check_range(header: str | None, start: int, end: int) -> int:
    """Returns the size of the whole file."""
    match = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", header or "")
    if match and int(match[3]) < end:
        raise Replaced
    if not match or (int(match[1]), int(match[2])) != (start, end - 1):
        hint = "download the file, or pipe it in: curl -L URL | tensorcli info -"
        raise TensorError("the server ignores Range requests, so a part of the file cannot be fetched", hint)
    return int(match[3])
