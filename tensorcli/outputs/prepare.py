"""Make a plan: every output is named, encoded and checked before a byte is written."""

from collections.abc import Sequence

from tensorcli.errors import TensorError, about
from tensorcli.graph.bundle import Bundle
from tensorcli.models.intact import intact
from tensorcli.outputs.destination import Destination, Place, places
from tensorcli.outputs.files import file_output
from tensorcli.outputs.guards import check_no_stale_parts, check_plan, check_way_up
from tensorcli.outputs.plan import Output, Plan


def make_plan(bundles: Sequence[Bundle], destination: Destination) -> Plan:
    inputs = dict.fromkeys(source for bundle in bundles for source in bundle.origin.sources)
    plan = Plan(destination, [], [], inputs, [], {bundle: [] for bundle in bundles}, {}, [])
    given = dict(zip(intact(bundles), bundles))
    placed = list(places(given, destination))
    for bundle, place in placed:
        with about(bundle.origin.path):
            _check_options(place, destination)
        check_way_up(place.path)
    planned = _plan_models([place for _, place in placed], plan)
    for bundle, place in placed:
        with about(bundle.origin.path):
            outputs = planned[place] if planned and place in planned else [file_output(place, plan)]
        leads = bundle.origin.part.number == 0 if bundle.origin.part else not plan.outputs
        if leads and len(placed) > 1 and outputs and not outputs[-1].stream:
            plan.leaders[outputs[-1].path] = None
        plan.outputs.extend(outputs)
        plan.written_for[given[bundle]] += [output.path for output in outputs]
    plan.parts.extend(place for _, place in placed if place.numbered)
    check_no_stale_parts(plan.parts)
    check_plan(plan)
    return plan._replace(notes=list(dict.fromkeys(plan.notes)))


def _plan_models(everywhere: list[Place], plan: Plan) -> dict[Place, list[Output]]:
    """The outputs of those places that have, or may have, more than a file of their own."""
    in_place = plan.destination.path is None
    folders = [place for place in everywhere if place.format.folder]
    weight_files = [place for place in everywhere if in_place and place.format.may_be_a_shard]
    if not folders and not weight_files:
        return {}
    from tensorcli.outputs.folders import plan_folders, plan_weight_files

    return plan_folders(folders, plan) | plan_weight_files(weight_files, plan)


def _check_options(place: Place, destination: Destination) -> None:
    beside_a_config = destination.path is None and place.format.may_be_a_shard
    for option, given in (
        ("--max-shard-size", destination.max_shard_size is not None),
        ("--side-files", isinstance(destination.side_files, str)),
        ("--config", destination.config and not beside_a_config),
    ):
        if given and not place.format.folder:
            raise TensorError(f"{option} needs a checkpoint folder as the output", "write -o FOLDER/")
    if destination.config and not destination.side_files:
        raise TensorError("--config and --no-side-files cannot go together", "choose one")
    if destination.compress and not place.format.compresses:
        raise TensorError(f"{place.format.name} cannot be compressed", "--compress is for .npz")
    if destination.twin == "link" and place.format.holds_views:
        raise TensorError("--link gives the same file a second name, so the output cannot be a view")
