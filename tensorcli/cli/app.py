"""Builds the typer app, runs it, and turns every error into a message and an exit code."""

import inspect
import io
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer

from tensorcli import __version__
from tensorcli.cli.chain import Parsed, label_of, run_chain
from tensorcli.cli.inputs import LIST_HINT
from tensorcli.cli.options import Inputs, Printing, Writing
from tensorcli.cli.parser import THEN, Parser
from tensorcli.cli.stage import Line, Report
from tensorcli.errors import LeftChanged, TensorError, about
from tensorcli.render.console import say
from tensorcli.storage.sources import close_files
from tensorcli.text import nearest, shortened

COMMANDS = (
    "info",
    "view",
    "split",
    "share",
    "concat",
    "convert",
    "cast",
    "show",
    "stats",
    "diff",
    "hash",
    "verify",
)
ERROR, LEFT_CHANGED, CLOSED_PIPE = 2, 3, 141


def _version(asked: bool) -> None:
    if asked:
        print(f"tensorcli {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """View, split and share the tensors in .npy, .npz and safetensors files, in constant memory.

    Commands chain with `then`, and the data is read and written once.

    \b
    Examples:
      tensorcli info model.safetensors
      tensorcli view emb.npy --slice :,:256 -o left.npy
      tensorcli split emb.npy --num 4 -o 'part{i}.npy'
      tensorcli cast model/ --dtype bf16 then split -n 2 --rules tp.toml -o 'rank{i}/'
      tensorcli split --help
    """


def build(only: str | None = None) -> typer.Typer:
    """With `only`, just that command is imported and built, since every call pays for what is."""
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(
        add_completion=not only,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings=settings,
    )
    if not only:
        app.callback()(_root)
    for name in [only] if only else COMMANDS:
        module = import_module(f"tensorcli.cli.{name}")
        app.command(name, cls=Parser)(_flattened(name, module.command))
    return app


def _flattened(name: str, command: Callable[..., list[Report] | int]) -> Callable[..., Parsed]:
    """What typer calls. It sees each field of an option group as a parameter, and runs nothing.

    A command's first parameter is its stage, which has the groups that all commands share.
    """
    signature = inspect.signature(command)
    _, *own = signature.parameters.values()
    kinds: dict[str, Any] = {"inputs": Inputs, **{parameter.name: parameter.annotation for parameter in own}}
    kinds |= {"writing": Writing} if signature.return_annotation is not int else {}
    kinds |= {"printing": Printing}
    groups = {key: kind for key, kind in kinds.items() if hasattr(kind, "_field_defaults")}
    option = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [option("context", annotation=typer.Context)]
    for key, kind in kinds.items():
        if key in groups:
            fields = kind.__annotations__.items()
            parameters += [
                option(field, default=kind._field_defaults[field], annotation=a) for field, a in fields
            ]
        else:
            parameters.append(option(key, default=signature.parameters[key].default, annotation=kind))

    def call(context: typer.Context, **values: Any) -> Parsed:
        filled = {key: group(*map(values.pop, group._fields)) for key, group in groups.items()}
        inputs, printing, writing = filled.pop("inputs"), filled.pop("printing"), filled.pop("writing", None)
        line = context.obj._replace(typed=context.meta["typed"])
        return Parsed(name, line, partial(command, **filled, **values), inputs, printing, writing)

    call.__doc__ = command.__doc__
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def _parsed(arguments: list[str]) -> list[Parsed] | int:
    """Each stage of the line. Or an exit code, once --help or the like has been answered."""
    if not arguments or arguments[0] not in COMMANDS:
        found = _parse(typer.main.get_command(build()), "tensorcli", Line([], arguments or ["--help"], []))
        return found if isinstance(found, int) else [found]
    chain, start = list[Parsed](), 0
    while start <= len(arguments):
        name, words = _command_at(arguments, start), arguments[start + 1 :]
        command = typer.main.get_command(build(name))
        assert isinstance(command, Parser)
        end = start + 1 + command.stage_length(words)
        line = Line(arguments[: start + 1], arguments[start + 1 : end], arguments[end:])
        with about(None, None, label_of(len(chain), name) if start or line.after else None):
            found = _parse(command, f"tensorcli {name}", line)
        if isinstance(found, int):
            return found
        chain.append(found)
        start = end + 1
    return chain


def _command_at(arguments: list[str], start: int) -> str:
    name = next(iter(arguments[start:]), "")
    if name in COMMANDS:
        return name
    close = nearest(name, COMMANDS)
    hint = f"did you mean {' or '.join(close)}?" if close else f"the commands are {', '.join(COMMANDS)}"
    raise TensorError(
        f"'{THEN}' is followed by {repr(shortened(name)) if name else 'nothing'}, where a command should be",
        hint + f"; a file called {THEN} is written ./{THEN}" * os.path.lexists(THEN),
    )


def _parse(command: Any, program: str, line: Line) -> Parsed | int:
    try:
        found = command.main(line.words, program, standalone_mode=False, obj=line)
    except typer.TyperException as error:
        message = error.format_message()
        hint = LIST_HINT if re.search(r"No such option:? '?-\d", message) else f"see {program} --help"
        raise TensorError(message[:1].lower() + message[1:], hint) from None
    return found if isinstance(found, Parsed) else int(found or 0)


def run(arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        chain = _parsed(arguments)
        status = chain if isinstance(chain, int) else run_chain(chain)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        return CLOSED_PIPE
    except TensorError as error:
        report(error)
        return LEFT_CHANGED if isinstance(error, LeftChanged) else ERROR
    except UnicodeEncodeError as error:
        cause = f"the locale's encoding ({error.encoding}) cannot spell {shortened(error.object, 200)}"
        report(TensorError(cause, "set LC_ALL=C.UTF-8" if error.encoding != "utf-8" else ""))
    except (OSError, MemoryError) as error:
        report(TensorError(str(error) or "out of memory"))
    finally:
        close_files()
    return ERROR


def report(error: TensorError) -> None:
    say(str(error), "error")
    if error.hint:
        say(error.hint, "hint")
    if error.command:
        say(f"  {error.command}")
