"""hf://, pinned to a commit, through the Hub client's own session and credentials.

The Hub limits calls to the resolver that says where a file's bytes are. So it is asked once for each file,
and again only when the address that it signed has expired. Not the client's filesystem: that asks for every
read, and its listings have no time-out.
"""

from threading import Lock
from typing import Any
from urllib.parse import quote, urlsplit

from tensorcli.errors import TensorError, missing_extra
from tensorcli.storage.protocols import EXPIRED, SECONDS, Store, Version, check_range
from tensorcli.storage.retries import Status, status_of


def _client() -> Any:
    try:
        import huggingface_hub
    except ImportError:
        raise missing_extra("reading hf:// URLs", "remote") from None
    return huggingface_hub


def _parsed(url: str) -> Any:
    try:
        path = _client().parse_hf_uri(url)
    except ValueError as error:
        raise TensorError(str(error), "write it like hf://OWNER/NAME[@REVISION]/FILE") from None
    if path.is_bucket:
        raise TensorError("only repositories can be read from the Hub: a bucket has no commit to pin")
    return path


class Hub(Store):
    def __init__(self) -> None:
        self._addresses: dict[str, str] = {}
        self._resolving = Lock()

    def pinned(self, url: str) -> str:
        """At a commit, so that a push cannot mix two versions of a file, or of a checkpoint's shards."""
        path = _parsed(url)
        api = _client().HfApi()
        commit = api.repo_info(path.id, revision=path.revision, repo_type=path.type, timeout=SECONDS).sha
        kind = "" if path.type == "model" else f"{path.type}s/"
        return f"hf://{kind}{path.id}@{commit}/{path.path_in_repo}"

    def names(self, url: str) -> list[str]:
        path, hub, names = _parsed(url), _client(), []
        inside = f"/{quote(path.path_in_repo, safe='')}" if path.path_in_repo else ""
        page = f"{hub.constants.ENDPOINT}/api/{path.type}s/{path.id}/tree/{path.revision}{inside}"
        while page:
            reply = hub.get_session().get(
                page, headers=_headers(page), timeout=SECONDS, follow_redirects=True
            )
            if reply.is_error:
                raise Status(reply.status_code, reply.headers)
            names += [e["path"].rpartition("/")[2] + "/" * (e["type"] != "file") for e in reply.json()]
            page = reply.links.get("next", {}).get("url")
        return sorted(names)

    def exists(self, url: str) -> bool:
        return bool(_parsed(url).path_in_repo) and self._resolve_if_there(url) is not None

    def version(self, url: str) -> Version | None:
        size = self._resolve_if_there(url) if _parsed(url).path_in_repo else None
        if size is None:
            self.names(url)  # it is a folder, or this says that it is not there
            return None
        return Version(size)

    def _resolve_if_there(self, url: str) -> int | None:
        try:
            return self._resolve(url)
        except Exception as error:
            if (reply := status_of(error)) and reply.status == 404:
                return None
            raise

    def _resolve(self, url: str) -> int:
        """Find where the file's bytes are, and return its size."""
        path, hub = _parsed(url), _client()
        resolver = hub.hf_hub_url(path.id, path.path_in_repo, repo_type=path.type, revision=path.revision)
        # Asked for anything else, the Hub describes a Xet file, and does not say where it is as plain bytes.
        found = hub.get_hf_file_metadata(resolver, timeout=SECONDS, headers={"Accept": "*/*"})
        if found.size is None:
            raise TensorError("the Hub does not say how large it is")
        self._addresses[url] = found.location
        return int(found.size)

    def fetch(self, url: str, version: Version, start: int, end: int) -> bytes:
        if address := self._addresses.get(url):
            try:
                return _get(address, version, start, end)
            except Status as error:
                if error.status not in EXPIRED:
                    raise
        with self._resolving:
            if self._addresses.get(url) == address:  # or another thread has just renewed it
                self._resolve(url)
        return _get(self._addresses[url], version, start, end)


def _headers(address: str) -> dict[str, str]:
    """The token goes only to the Hub itself."""
    hub = _client()
    at_the_hub = urlsplit(address)[:2] == urlsplit(hub.constants.ENDPOINT)[:2]
    return dict(hub.utils.build_hf_headers(token=None if at_the_hub else False))


def _get(address: str, version: Version, start: int, end: int) -> bytes:
    headers = {**_headers(address), "Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    session = _client().get_session()
    with session.stream("GET", address, headers=headers, timeout=SECONDS, follow_redirects=True) as reply:
        if reply.is_error:
            raise Status(reply.status_code, reply.headers)
        if reply.status_code == 206 or end - start < version.size:  # a whole file may come as just that
            check_range(reply.headers.get("Content-Range") if reply.status_code == 206 else None, start, end)
        return bytes(reply.read())
