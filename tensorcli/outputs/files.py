"""Plan one file: fit its bundle to its format, encode it, and look at what is there now."""

import os
import stat
from collections.abc import Iterator

from tensorcli import formats
from tensorcli.engine.reading import sources_of
from tensorcli.errors import TensorError, about
from tensorcli.formats.base import FileSet, Request
from tensorcli.formats.kinds import kind_of
from tensorcli.graph.bundle import Bundle
from tensorcli.graph.node import View
from tensorcli.graph.outcome import picked_in, was_picked_from
from tensorcli.outputs.destination import Destination, Place, is_stream
from tensorcli.outputs.fit import fit
from tensorcli.outputs.patch import as_patch
from tensorcli.outputs.plan import Contents, Output, Plan, Twin
from tensorcli.storage.hidden import is_there
from tensorcli.storage.sources import File, Source


def file_output(place: Place, plan: Plan, may_patch: bool = True) -> Output:
    destination, origin, format = plan.destination, place.bundle.origin, place.format
    existing = os.fstat(1) if place.stdout else status_of(place.path)
    stream = place.stdout or (existing is not None and is_stream(place.path))
    if destination.twin and not format.holds_views:
        check_twin(place, formats.same_files(origin.format, format) and not stream, plan)
        return output_at(place.path, twin_of(origin.sources[0], destination))
    bundle, request = fitted(place, plan), request_for(None if stream else place.path, destination)
    if may_patch and destination.path is None and origin.data_start is not None:
        over_the_same_data = format.encode(bundle, request._replace(data_start=origin.data_start))
        if isinstance(over_the_same_data, list) and (
            patch := as_patch(origin.sources[0], over_the_same_data)
        ):
            return output_at(place.path, patch)
    contents = format.encode(bundle, request)
    assert not isinstance(contents, FileSet)
    viewed = sum(tensor.nbytes for tensor in bundle.tensors.values()) if format.holds_views else 0
    return Output(
        place.path, contents, existing, existing, stream, viewed, states_its_length=format.states_its_length
    )


def request_for(path: str | None, destination: Destination) -> Request:
    return Request(path, _chunks_of, destination.path is None, destination.compress)


def _chunks_of(view: View) -> Iterator[memoryview]:
    from tensorcli.engine.streams import chunks

    return chunks([view])


def fitted(place: Place, plan: Plan) -> Bundle:
    tensors = picked_in(place.bundle) if place.format.one_tensor else place.bundle.tensors
    plan.inputs.update(dict.fromkeys(sources_of(tensors.values())))
    return fit(place.bundle, place.format, plan.notes)


def output_at(path: str, contents: Contents, like: os.stat_result | None = None) -> Output:
    """It has the mode of the file that it replaces, or else that of `like`."""
    existing = status_of(path)
    linked = isinstance(contents, Twin) and contents.link  # its mode is the input's, and must stay so
    return Output(path, contents, existing, None if linked else existing or like)


def status_of(path: str) -> os.stat_result | None:
    with about(path):
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(status.st_mode):
            if not is_there(path):
                return None
            status = os.stat(path) if os.path.exists(path) else status
        if stat.S_ISDIR(status.st_mode):
            raise TensorError("the output is a folder")
    return status


def check_twin(place: Place, same_format: bool, plan: Plan) -> None:
    bundle = place.bundle
    if kind_of(bundle) != "dense":
        fit(bundle, place.format, plan.notes)  # if the kind would be lost, that is the better message
    if not same_format or not bundle.as_opened or was_picked_from(bundle):
        raise TensorError(
            f"share gives a whole {bundle.origin.format} file a second name, and never copies; "
            "this output would hold other bytes",
            "write a view of it with -o NAME.tview, or copy it with convert",
        )


def twin_of(source: Source, destination: Destination) -> Twin:
    if not isinstance(source, File):
        raise TensorError("only a local file has disk blocks to share", "copy it with convert")
    return Twin(source, destination.twin == "link")
