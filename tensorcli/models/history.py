"""After several operations, a config follows each in turn, as it would if each had been written."""

from collections.abc import Sequence

from tensorcli.errors import TensorError
from tensorcli.graph.bundle import Bundle
from tensorcli.models.agreement import follow_structure, is_a_part, remark_on_new_names
from tensorcli.models.config import Revision
from tensorcli.models.folder import Model, models_of
from tensorcli.models.lineage import regroups
from tensorcli.models.precision import follow_dtype


def states_of(bundle: Bundle, model: Model) -> list[Bundle]:
    """What it was after each operation, ever since it has had all that it has of that model."""

    def inputs_from_it(state: Bundle) -> int:
        return sum(each.folder.name == model.folder.name for each in models_of(state))

    in_the_end = inputs_from_it(bundle)
    return [*(state for state in bundle.origin.earlier if inputs_from_it(state) >= in_the_end > 0), bundle]


def follow(
    revision: Revision, first: Bundle | None, states: Sequence[Bundle], borrowed: bool, dtypes: bool
) -> Bundle:
    """`first` is the weights that the config was written for. If it is `borrowed`, they are no input.

    A contradiction waits, since a later step may mend it, as a rename closes a gap. It cannot wait past a
    split or a join, after which shapes tell nothing. Returns the last state, whose metadata may name a dtype.
    """
    before, waiting = first, None
    for last, after in zip([None, *states], states):
        if waiting and last is not None and _hides_shapes(last, after):
            raise waiting
        inputs = max(len(before.origin.opened) if before is not None else 0, 1)
        is_joined = len(after.origin.opened) > inputs and not borrowed and not waiting
        step = revision.next_step()
        try:
            follow_structure(step, before, after, is_joined)
        except TensorError as error:
            waiting = error
            continue
        after = follow_dtype(step, None if borrowed else before, after) if dtypes else after
        revision.take(step)
        before, waiting = after, None
    if waiting:
        raise waiting
    assert before is not None
    if first is not None:
        remark_on_new_names(revision, first, before)
    return before


def _hides_shapes(before: Bundle, after: Bundle) -> bool:
    return is_a_part(after) != is_a_part(before) or regroups(before.tensors, after.tensors)
