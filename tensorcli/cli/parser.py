"""What typer's parser forgets: the order of options, that one was typed twice, and where a stage ends."""

from collections import Counter
from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from tensorcli.errors import TensorError
from tensorcli.text import listed

THEN = "then"


class Parser(TyperCommand):
    def stage_length(self, words: list[str]) -> int:
        """How many words are this command's. An option's value, or a word after --, is never `then`."""
        options = (param for param in self.params if isinstance(param, TyperOption))
        valued = {spelling for o in options if not (o.is_flag or o.count) for spelling in o.opts}
        at = 0
        while at < len(words) and (word := words[at]) != "--":
            if word == THEN:
                return at
            # In -qo, only the last letter can be waiting for a value.
            letters = (
                [f"-{letter}" in valued for letter in word[1:]]
                if word[:1] == "-" and word[1:].isalpha()
                else []
            )
            at += 2 if word in valued or (letters[-1:] == [True] and sum(letters) == 1) else 1
        return len(words)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = self.make_parser(ctx).parse_args(list(args))[2]
        ctx.meta["typed"] = [option.name for option in typed]
        for option, times in Counter(typed).items():
            if times > 1 and isinstance(option, TyperOption) and _takes_one_value(option):
                self._check_one_value(option, ctx, args)
        return super().parse_args(ctx, args)

    def _check_one_value(self, option: TyperOption, ctx: Any, args: list[str]) -> None:
        """Keeping the last, as typer does, would drop a cut, an output or a list of sources unseen."""
        parser, collecting = self.make_parser(ctx), copy(option)
        collecting.multiple = True
        collecting.add_to_parser(parser, ctx)
        values = dict.fromkeys(parser.parse_args(list(args))[0][option.name or ""] or ())
        if len(values) > 1:
            cause = f"{option.opts[0]} takes one value, but was given {listed(values)}"
            raise TensorError(
                cause, "give it once" + "; a list is written 2,3" * (option.metavar or "").endswith("S")
            )


def _takes_one_value(option: TyperOption) -> bool:
    return not (option.multiple or option.is_flag or option.count)
