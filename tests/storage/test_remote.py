"""Real servers, on loopback only: one of our own for HTTP, and moto for S3."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

from tensorcli import waiting
from tests.support import (
    COMMAND,
    counting,
    files_in,
    holds,
    save_checkpoint,
    save_folder,
    save_tensors,
    shell,
    snapshot,
)

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")
BIG = counting(2048, 1024)
SMALL = {f"bias.{n}": counting(100) + n for n in range(300)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, Path("served", unquote(urlsplit(self.path).path[1:]))
        with server.lock:
            server.requests.append(self)
            fault = server.fault(len(server.requests))
        if isinstance(fault, tuple):
            return self.answer(*fault)
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault if isinstance(fault, int) else 404)
        data = path.read_bytes()
        etag = f'"{hashlib.md5(data[-64:]).hexdigest()}"'
        if self.headers.get("If-Match", etag) != etag and fault != "ignore if-match":
            return self.send_error(412)
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", "0-0")))
        body = data if fault == "ignore range" else data[first : last + 1]
        self.send_response(200 if fault == "ignore range" else 206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", etag)
        self.end_headers()
        with server.lock:
            server.sent += len(body)
        return self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def files(in_empty_folder, monkeypatch):
    monkeypatch.setattr("tensorcli.storage.retries.FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    save_tensors("served/m.safetensors", {"big": BIG, "other": BIG, **SMALL})
    save_checkpoint("served/model", [{"a": BIG[:3]}, {"b": BIG[3:5]}])
    np.savez("served/z.npz", x=BIG, y=BIG)


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.sent, server.lock, server.fault = [], 0, threading.Lock(), lambda number: None
        server.url, server.handle_error = f"http://127.0.0.1:{server.server_port}", lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def web():
    with serving() as server:
        yield server


@pytest.fixture
def pauses(monkeypatch):
    """The waits that are announced, in seconds. None is sat out."""
    asked, real = [], waiting.pause
    monkeypatch.setattr(waiting, "pause", lambda time, why="": real(0, why) or (why and asked.append(time)))
    return asked


def header_bytes():
    return 8 + int.from_bytes(Path("served/m.safetensors").read_bytes()[:8], "little")


def test_info_fetches_headers_only(web, cli):
    assert len(cli.json(f"info {web.url}/m.safetensors")["tensors"]) == 302
    assert web.sent < header_bytes() + 300
    web.sent = 0
    assert cli(f"info {web.url}/z.npz --get name") == "x\ny\n" and web.sent < 4096


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("m.safetensors::big", BIG),
        ("m.safetensors -t big --slice 100:200", BIG[100:200]),
        ("m.safetensors -t big --slice ::64,:500 -T", BIG[::64, :500].T),
        ("z.npz::x", BIG),
        ("z.npz::x --slice :100", BIG[:100]),
    ],
    ids=range(5),
)
def test_a_tensor_or_a_slice_fetches_about_its_own_bytes(line, expected, web, cli):
    cli(f"view {web.url}/{line} -o out.npy")
    holds("out.npy", expected)
    assert web.sent < expected.nbytes + header_bytes() + 300
    assert all(
        int(b) - int(a) < 2 << 20 for r in web.requests for a, b in [re.findall(r"\d+", r.headers["Range"])]
    )


@pytest.mark.parametrize("line", ["hash", "stats", "convert -o out.npz"])
def test_nearby_ranges_merge(line, web, cli):
    cli(f"{line} {web.url}/m.safetensors -t 'bias.*[02468]'")
    assert len(web.requests) <= 4


@pytest.mark.parametrize("path", ["model/?sig=1", "model/model.safetensors.index.json?sig=1"])
def test_a_sharded_checkpoint_with_a_signature(path, web, cli):
    cli(f"convert {web.url}/{path} -o out/")
    holds("out", {"a": BIG[:3], "b": BIG[3:5]})
    assert Path("out/config.json").exists() and all(r.path.endswith("?sig=1") for r in web.requests)


def test_a_server_with_no_listing_still_gives_the_files_that_a_loader_asks_for(web, cli):
    files = {
        "model.safetensors": {"a": BIG[:3]},
        "config.json": {"auto_map": {"AutoModel": "modeling_x.X"}},
        "modeling_x.py": "x",
        "modules.json": [{"path": ""}, {"path": "1_Dense"}, {"path": "../model"}],
        "1_Dense/config.json": {},
        "1_Dense/model.safetensors": {"b": BIG[0]},
    }
    save_folder("served/st", files)
    for source in ("st/", "st/model.safetensors"):
        cli(f"convert {web.url}/{source} -o out/ -f")
        assert snapshot("out") == snapshot("served/st") and "no listing" in cli.err


def test_a_remote_members_crc_is_checked(web, cli):
    with open("served/z.npz", "r+b") as file:
        file.seek(5000)
        file.write(b"\xff")
    for line in ("convert -o x.npy", "stats", "view -T -o x.npy"):
        cli.refuses(f"{line} {web.url}/z.npz::x", "CRC")


@pytest.mark.parametrize("fault", ["drop", 503, 429])
def test_what_passes_is_retried(fault, web, cli):
    web.fault = lambda number: fault if number in (2, 3, 6) else None
    cli(f"convert {web.url}/m.safetensors::big -o out.npy")
    holds("out.npy", BIG)


@pytest.mark.parametrize(
    ("fault", "cause", "requests"),
    [
        (401, "401", 1),
        (404, "404", 1),
        ("ignore range", "ignores Range", 1),
        (500, "500", 4),
        ("drop", "failed", 4),
    ],
)
def test_what_lasts_is_an_error_without_credentials(fault, cause, requests, web, cli):
    web.fault = lambda number: fault
    url = web.url.replace("//", "//user:SECRET@") + "/m.safetensors?token=SECRET"
    cli.refuses(f"convert {url} -o out.npz", cause, "/m.safetensors")
    assert len(web.requests) == requests and "SECRET" not in cli.err


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_hint_for_a_server_that_ignores_range(web, cli):
    web.fault = lambda number: "ignore range"
    cli.refuses(f"info {web.url}/z.npz", "ignores Range")
    command = cli.err.partition("pipe it in: ")[2].replace("URL", f"{web.url}/z.npz")
    assert b"(2048, 1024)" in shell(command).stdout


@pytest.mark.parametrize(
    "line", ["info --map", "info --json", "verify --json", "view -t big -T --shape -1", "info -t no"]
)
def test_credentials_never_appear_in_output(line, web, capfd):
    from tensorcli.cli.app import run

    run([*line.split(), web.url.replace("//", "//user:SECRET@") + "/m.safetensors?token=SECRET&x='SECRET'"])
    said = "".join(capfd.readouterr())
    assert "m.safetensors" in said and "SECRET" not in said
    assert web.requests[0].headers["Authorization"].startswith("Basic")


@pytest.mark.parametrize("mode", [None, "ignore if-match"])
def test_a_file_replaced_mid_read(mode, web, cli):
    def replace(number):
        if number == 4:
            save_tensors("served/m.safetensors", {"big": BIG + 1, "other": BIG + 1, **SMALL})
        return mode

    web.fault = replace
    cli(f"convert {web.url}/m.safetensors::big -o out.npy", status=2)
    assert "changed while it was being read" in cli.err and os.listdir() == ["served"]


def test_a_url_cannot_be_viewed_or_changed_in_place(web, cli):
    cli.refuses(f"share {web.url}/m.safetensors -o v.tview", "local file")
    cli.refuses(f"view {web.url}/m.safetensors --in-place", "local file")


@pytest.mark.parametrize(
    "header", ["Retry-After: 40", "Retry-After: DATE", 'RateLimit: "resolvers";r=0;t=40']
)
def test_a_wait_that_the_server_asks_for_is_kept_and_is_no_failure(header, web, cli, pauses):
    key, value = header.replace("DATE", formatdate(time.time() + 41, usegmt=True)).split(": ")
    web.fault = lambda number: (429, {key: value}) if 1 < number < 8 else None
    cli(f"convert {web.url}/z.npz::x -o out.npy")
    holds("out.npy", BIG)
    assert len(pauses) == 6 and all(20 < pause <= 41 for pause in pauses) and "note: waiting" in cli.err
    web.fault = lambda number: (503, {"Retry-After": 7200})
    cli.refuses(f"info {web.url}/z.npz", "7,200 s")


def test_ctrl_c_ends_such_a_wait(web):
    web.fault = lambda number: (429, {"Retry-After": 500}) if number > 3 else None
    line = [*COMMAND, "convert", f"{web.url}/m.safetensors", "-o", "out.safetensors"]
    with subprocess.Popen(line, stderr=subprocess.PIPE) as process:
        assert b"waiting 500 s" in process.stderr.readline()
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert os.listdir() == ["served"]


@pytest.mark.parametrize(("lasts", "most_asked"), [(1000, 1), (6, 8), (1, 1000)])
def test_a_redirect_is_followed_once_for_as_long_as_it_holds(lasts, most_asked, web, cli):
    with serving() as origin:
        origin.fault = lambda number: (302, {"Location": f"{web.url}/m.safetensors?sig={number}%2F"})
        web.fault = lambda _: (
            403 if [r.path for r in web.requests].count(web.requests[-1].path) > lasts else None
        )
        cli(f"convert {origin.url}/m.safetensors -t big -t other -o out.npz")
    holds("out.npz", {"big": BIG, "other": BIG})
    assert len(origin.requests) <= most_asked and len(web.requests) < 22


@pytest.fixture
def hub(web, monkeypatch):
    """A Hub of one repository, `served`, whose files are at `web` under signatures that expire."""
    constants = pytest.importorskip("huggingface_hub.constants")
    commit = "c0" * 20

    def answer(number):
        request = server.requests[-1]
        path, page = unquote(urlsplit(request.path).path), urlsplit(request.path).query
        route, _, inside = path.partition(commit)
        file = Path(f"served{inside}")
        if route.endswith("/tree/") and file.is_dir():
            entries = [
                {"path": str(p)[7:], "type": "file" if p.is_file() else "directory"}
                for p in sorted(file.iterdir())
            ]
            more = {} if page else {"Link": f'<{server.url}{request.path}?cursor=1>; rel="next"'}
            return 200, more, json.dumps(entries[1:] if page else entries[:1]).encode()
        if route.endswith("/resolve/") and file.is_file():
            size = {"X-Linked-Size": file.stat().st_size, "X-Linked-Etag": '"e"'}
            return 302, {"Location": f"{web.url}{inside}?sig={number}", **size}
        if path == "/api/models/owner/name":
            return 200, {}, json.dumps({"id": "owner/name", "sha": commit}).encode()
        return 404, {"X-Error-Code": "EntryNotFound"}

    with serving() as server:
        server.fault = answer
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_SECRET")
        yield server


def test_the_hub_resolves_a_file_once_and_again_when_that_expires(hub, web, cli):
    def resolved():
        return sum("/resolve/" in request.path for request in hub.requests)

    cli("convert hf://owner/name/m.safetensors -t big -t other -o out.npz")
    assert resolved() == 1 and len(web.requests) > 8
    expires = len(web.requests) + 2
    web.fault = lambda number: 403 if number == expires else None
    cli("convert hf://owner/name/m.safetensors::big -o out.npy")
    holds("out.npy", BIG)
    assert resolved() == 3
    assert {r.headers["Authorization"] for r in hub.requests if "owner" in r.path} == {"Bearer hf_SECRET"}
    assert not any("Authorization" in request.headers for request in web.requests)


def test_a_model_at_the_hub(hub, cli):
    cli("convert hf://owner/name/model -o out/")
    holds("out", {"a": BIG[:3], "b": BIG[3:5]})
    assert files_in("out") == {"model.safetensors", "config.json"}
    cli.refuses("info hf://owner/name/absent.npy", "404")
    cli.refuses("info hf://gpt2", "OWNER/NAME")


def test_a_gated_repository_gives_its_reason(hub, cli):
    answer, gate = (
        hub.fault,
        {"X-Error-Code": "GatedRepo", "X-Error-Message": "Your request is awaiting review"},
    )
    hub.fault = lambda number: (403, gate) if "/resolve/" in hub.requests[-1].path else answer(number)
    for path in ("m.safetensors", "model"):
        cli.refuses(f"info hf://owner/name/{path}", "awaiting review", "accept its terms")


def test_a_listing_that_never_comes(hub, cli, monkeypatch):
    monkeypatch.setattr("tensorcli.storage.hub.SECONDS", 0.5)
    real, over = Handler.answer, threading.Event()
    monkeypatch.setattr(
        Handler, "answer", lambda self, *a: over.wait(60) if "/tree/" in self.path else real(self, *a)
    )
    cli.refuses("info hf://owner/name", "Timeout")
    over.set()


@pytest.fixture
def s3(monkeypatch):
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    settings |= {
        "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "DEFAULT_REGION": "us-east-1",
    }
    for key, value in settings.items():
        monkeypatch.setenv(f"AWS_{key}", value)
    client = pytest.importorskip("boto3").client("s3")
    client.create_bucket(Bucket="bucket")
    for path in filter(Path.is_file, Path("served").rglob("*")):
        client.upload_file(str(path), "bucket", str(path.relative_to("served")))
    yield client
    server.stop()


def test_s3(s3, cli, monkeypatch):
    import tensorcli as tc
    from tensorcli.storage.protocols import S3

    real, fetched = S3.fetch, []
    monkeypatch.setattr(S3, "fetch", lambda *a: fetched.append(a[4] - a[3]) or real(*a))
    cli("view s3://bucket/m.safetensors::big --slice 5:1500 -o out.npy")
    holds("out.npy", BIG[5:1500])
    assert sum(fetched) < BIG[5:1500].nbytes + header_bytes() + 300
    for key in ("1_Pooling/", "1_Pooling/config.json", "code/__init__.py", "onnx/model.onnx"):
        s3.put_object(Bucket="bucket", Key=f"model/{key}", Body=b"{}" * key.endswith("json"))
    cli("convert s3://bucket/model -o out/")
    assert files_in("out") == {
        "model.safetensors",
        "config.json",
        "1_Pooling/config.json",
        "code/__init__.py",
    }
    holds("out", {"a": BIG[:3], "b": BIG[3:5]})
    cli("info s3://bucket/absent.npy", status=2)
    assert "404" in cli.err

    s3.put_bucket_versioning(Bucket="bucket", VersioningConfiguration={"Status": "Enabled"})
    versions = []
    for rows in (2, 3):
        save_tensors("v.safetensors", {"w": BIG[:rows]})
        reply = s3.put_object(
            Bucket="bucket", Key="model/v.safetensors", Body=Path("v.safetensors").read_bytes()
        )
        versions.append(f"s3://bucket/model/v.safetensors?versionId={reply['VersionId']}")
    cli(f"convert {versions[0]} -o first.npy")
    holds("first.npy", BIG[:2])
    cli("diff", *versions, status=1)
    cli.refuses(f"convert {versions[0]} -o mixed/", "at their latest")
    cli(f"convert {versions[0]} -o alone.safetensors")
    cli.refuses("info s3://bucket/model/v.safetensors?versionId=", "empty")

    opened = tc.open("s3://bucket/m.safetensors")
    s3.upload_file("served/z.npz", "bucket", "m.safetensors")
    with pytest.raises(tc.TensorError, match="changed"):
        tc.save(opened["big"], "mixed.npy")
