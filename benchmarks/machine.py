"""The conditions that a job runs under: a cold cache, a memory cap, a filesystem that clones."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

LINUX = sys.platform == "linux"
LINUX_ROOT = LINUX and os.geteuid() == 0
HAS_XFS = LINUX_ROOT and bool(shutil.which("mkfs.xfs"))


def drop_from_cache(path: str) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def memory_cap(nbytes: int) -> Iterator[str]:
    """A shell prefix that puts a process in a new control group."""
    version_1 = Path("/sys/fs/cgroup/memory")
    group = (version_1 if version_1.is_dir() else version_1.parent) / f"tensorcli-benchmark-{os.getpid()}"
    group.mkdir()
    try:
        (group / ("memory.limit_in_bytes" if version_1.is_dir() else "memory.max")).write_text(str(nbytes))
        yield f"echo $$ > {group}/cgroup.procs; "
    finally:
        group.rmdir()


@contextmanager
def on_xfs(path: str) -> Iterator[None]:
    """Work beside a copy of that file, in a new XFS image."""
    size = 3 * os.path.getsize(path) + 2**29
    make = f"truncate -s {size} xfs.img && mkfs.xfs -q xfs.img && mkdir xfs && mount -o loop xfs.img xfs"
    subprocess.run(make, shell=True, check=True)
    try:
        shutil.copy(path, "xfs")
        with chdir("xfs"):
            yield
    finally:
        subprocess.run(["umount", "xfs"], check=True)
