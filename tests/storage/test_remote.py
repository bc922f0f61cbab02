"""Real servers, on loopback only: one of our own for HTTP, and moto for S3."""

import hashlib
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

from tests.support import counting, files_in, holds, save_checkpoint, save_folder, save_tensors, snapshot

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
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault if isinstance(fault, int) else 404)
        data = path.read_bytes()
        etag = f'"{hashlib.md5(data[-64:]).hexdigest()}"'
        if self.headers.get("If-Match", etag) != etag and fault != "ignore if-match":
            return self.send_error(412)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        body = data if fault == "ignore range" else data[first : last + 1]
        self.send_response(200 if fault == "ignore range" else 206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", etag)
        self.end_headers()
        with server.lock:
            server.sent += len(body)
        return self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def files(in_empty_folder, monkeypatch):
    monkeypatch.setattr("tensorcli.storage.remote.FIRST_PAUSE", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    save_tensors("served/m.safetensors", {"big": BIG, "other": BIG, **SMALL})
    save_checkpoint("served/model", [{"a": BIG[:3]}, {"b": BIG[3:5]}])
    np.savez("served/z.npz", x=BIG, y=BIG)


@pytest.fixture
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.sent, server.lock, server.fault = [], 0, threading.Lock(), lambda number: None
        server.url, server.handle_error = f"http://127.0.0.1:{server.server_port}", lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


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

    opened = tc.open("s3://bucket/m.safetensors")
    s3.upload_file("served/z.npz", "bucket", "m.safetensors")
    with pytest.raises(tc.TensorError, match="changed"):
        tc.save(opened["big"], "mixed.npy")
