"""Write a plan's files through an Executor, one task a file: other processes, or a Dask cluster."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, as_completed, wait
from contextlib import contextmanager, suppress
from glob import escape, glob
from threading import Event, Thread
from typing import Any, NamedTuple

from tensorcli.engine import workers
from tensorcli.engine.reading import sources_of
from tensorcli.errors import TensorError, about, missing_extra
from tensorcli.graph.pushdown import pushed
from tensorcli.outputs.fill import fill_files
from tensorcli.outputs.plan import Output
from tensorcli.outputs.temporary import Temporaries, create, remove_files

_SHARED = (
    "every worker needs the inputs and the output folder at the same paths, "
    "on a shared filesystem that neither caches listings nor delays writes"
)
CONNECT_SECONDS = 10
WORKER_SECONDS = 60


class _Filled(NamedTuple):
    size: int
    cloned: int


def fill_on(executor: Executor, files: Sequence[tuple[Output, str]]) -> int:
    """Each temporary name starts as an empty file. That is how a worker knows that it sees our folder, and
    that its result is still wanted."""
    for output, path in files:
        with about(output.path):
            _check_reachable(output)
            os.close(create(path, output))
    workers.expect(sum(output.nbytes for output, _ in files))
    with _clearing_up([path for _, path in files]) as futures:
        try:
            for output, path in files:
                shallow = output.with_views(map(pushed, output.views()))  # or it may be too deep to pickle
                futures[executor.submit(_fill_one, shallow, os.path.abspath(path))] = output
            for future in as_completed(futures):
                future.result()
                workers.advance(futures[future].nbytes)
            for (output, path), future in zip(files, futures):
                _check_arrived(output, path, future.result().size)
            return sum(future.result().cloned for future in futures)
        except (TensorError, OSError):
            raise
        except CancelledError:
            raise TensorError("the cluster was lost: its scheduler, or every worker, has gone") from None
        except Exception as error:  # whatever the executor says of a task that it could not run
            hint = "every worker needs this version of tensorcli, and so does a Dask scheduler"
            raise TensorError(f"the executor failed: {error!r}", hint) from error


@contextmanager
def _clearing_up(paths: Sequence[str]) -> Iterator[dict[Future[_Filled], Output]]:
    """Holds the tasks. After a failure, none of them is left to put a file in the output folder."""
    futures: dict[Future[_Filled], Output] = {}
    try:
        yield futures
    except BaseException:
        begun = [future for future in futures if not future.cancel()]
        remove_files([*paths, *_attempts(paths)])  # a task gives up when it finds its files gone
        wait(begun)
        raise
    finally:
        remove_files(_attempts(paths))  # of workers that were killed


def _attempts(paths: Sequence[str]) -> list[str]:
    runs = {path.rpartition("-")[0] for path in paths}
    return [attempt for run in runs for attempt in glob(f"{escape(run)}-*.tmp.*.tmp")]


def _check_reachable(output: Output) -> None:
    if any(source.piped for source in sources_of(output.views())):
        raise TensorError("workers cannot read what came through a pipe", "save it to a shared file first")


def _check_arrived(output: Output, path: str, size: int) -> None:
    """A mount that caches may still show the empty file here, and would publish that."""
    with about(output.path), open(path, "rb") as file:  # opening makes NFS ask its server
        if os.fstat(file.fileno()).st_size != size:
            raise TensorError("a worker wrote it, but this machine does not see those bytes", _SHARED)


def _fill_one(output: Output, path: str) -> _Filled:
    """A task may run twice, even at once, so each attempt fills a file of its own and then renames it."""
    if not os.path.exists(path):
        raise TensorError(f"a worker cannot see the output folder {os.path.dirname(path)}", _SHARED)
    with Temporaries() as temporaries:
        temporaries.files.add(attempt := f"{path}.{os.urandom(6).hex()}.tmp")
        try:
            cloned = fill_files([(output, attempt)])
        except TensorError as error:
            if isinstance(error.__cause__, FileNotFoundError | PermissionError):
                error.cause, error.hint = f"a worker cannot see it: {error.cause}", _SHARED
            raise
        filled = _Filled(os.path.getsize(attempt), cloned)
        if os.path.exists(path):
            os.replace(attempt, path)
    return filled


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise missing_extra("--scheduler", "dask") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = f"cannot reach a Dask scheduler at {address}: {error}"
        raise TensorError(
            cause, "start `dask scheduler` where tensorcli is installed, and give its address"
        ) from None
    try:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            cause = f"the scheduler at {address} has had no workers for {WORKER_SECONDS} s"
            raise TensorError(cause, f"start some with: dask worker {address}") from None
        executor, finished = client.get_executor(pure=False), Event()
        Thread(target=_cancel_without_workers, args=(client, executor, finished), daemon=True).start()
        try:
            yield executor
        finally:
            finished.set()
    finally:
        with suppress(Exception):  # by now, the files may have been published
            client.close()


def _cancel_without_workers(client: Any, executor: Executor, finished: Event) -> None:
    """Dask would wait for ever for workers to come back."""
    last_seen = time.monotonic()
    while not finished.wait(WORKER_SECONDS / 20):
        with suppress(Exception):  # the client reports a lost scheduler itself
            if client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > WORKER_SECONDS:
                executor.shutdown(wait=False)  # Dask's executor cancels its tasks on this
                return
