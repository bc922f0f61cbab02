"""Every size that the engine is tuned by, in bytes. Tests shrink them to reach each path on tiny inputs."""

import os

from tensorcli.storage.system import WORTH_CLONING

_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(_cores, 4)  # past a few threads, memory bandwidth and the GIL are the limits

BLOCK = 4 << 20  # what a thread works on at once; it stays in the CPU's cache
REMOTE_BLOCK = (16 << 20) // WORKERS
WINDOW = (24 << 20) // WORKERS  # the most that a block grows to, to serve many inputs or to stay in order
# The most that a copy's block grows to, so that its writes stay long.
TILE = (56 << 20) // max(WORKERS, 2)
HEAP_BLOCK = BLOCK * 9 // 8  # a larger block gets pages of its own
ARRAY = 64 << 20  # up to this much is computed in memory for `.numpy()`, and more in scratch space
JOB = 32 << 20  # blocks go to a thread this much at a time
SHORT_READ = 32 << 10  # below this, a read costs more for the call than for its bytes
SHORT_WRITE = 96 << 10  # likewise; a short write also leaves the page cache in small pieces
LONG_WRITE = 512 << 10  # past this, longer is no faster
COMPUTED_GAP = 64 << 10  # computing across a gap this wide costs no more than starting again after it
ROW = 1024  # rows this long go to pwritev as they are, with no numpy
FEW_ROWS = 1 << 15  # and so do rows of any length, if a whole run has no more than this
FEW_MOVES = 1000  # more small views than this are gathered in batches, with numpy
LARGE_FILE = WORTH_CLONING  # and worth preallocating
WORTH_A_THREAD = 128 << 10
