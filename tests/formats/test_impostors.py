import gzip
import io
import pickle
import zipfile
from pathlib import Path

import pytest


def torch_archive():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return file.getvalue()


@pytest.mark.parametrize("extension", ["npy", "safetensors", "npz", "pdtensor"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (bytes(5000), "zero bytes"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"Entry not found", "Entry not found"),
        (b'{"error": "Access denied"}', "Access denied"),
        (pickle.dumps({"w": 1}, 2), "pickle"),
        (pickle.dumps({"w": 1}, 5), "pickle"),
        (torch_archive(), "torch.save"),
        (gzip.compress(b"x", mtime=0), "gzip -d"),
        (b"\x93NUM", "truncated"),
        (b"\x50\0\0\0\0\0\0\0", "truncated"),
        (b'\x50\0\0\0\0\0\0\0{"w":', "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_message_says_what_it_is(data, cause, extension, cli):
    Path(f"w.{extension}").write_bytes(data)
    cli.refuses(f"convert w.{extension} -o out.safetensors", f"w.{extension}", cause)
