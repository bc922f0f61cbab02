"""Builds the typer app, runs it, and turns every error into a message and an exit code."""

import inspect
import io
import re
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from typing import Annotated, Any

import typer

from tensorcli import __version__, waiting
from tensorcli.cli.parser import Parser
from tensorcli.cli.sources import LIST_HINT
from tensorcli.errors import LeftChanged, TensorError
from tensorcli.render.console import say
from tensorcli.storage.sources import close_files
from tensorcli.text import shortened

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

    \b
    Examples:
      tensorcli info model.safetensors
      tensorcli view emb.npy --slice :,:256 -o left.npy
      tensorcli split emb.npy --num 4 -o 'part{i}.npy'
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
        app.command(name, cls=Parser)(_flattened(module.command))
    return app


def _flattened(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Show typer each field of a command's option groups as a parameter of its own."""
    groups: dict[str, Any] = {}
    parameters = []
    for name, parameter in inspect.signature(command).parameters.items():
        group = parameter.annotation
        if not hasattr(group, "_field_defaults"):
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            continue
        groups[name] = group
        for field, annotation in group.__annotations__.items():
            default = group._field_defaults.get(field, parameter.empty)
            parameters.append(
                inspect.Parameter(field, parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )

    def call(**values: Any) -> int | None:
        # Several threads may meet one rate limit, so a note is not repeated at once.
        waiting.listener.set(None if values["quiet"] else lru_cache(maxsize=1)(partial(say, label="note")))
        filled = {name: group(*map(values.pop, group._fields)) for name, group in groups.items()}
        try:
            return command(**filled, **values)
        except BrokenPipeError:  # typer would exit 1
            return CLOSED_PIPE

    call.__doc__ = command.__doc__
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def run(arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    only = arguments[0] if arguments and arguments[0] in COMMANDS else None
    program = f"tensorcli {only}" if only else "tensorcli"
    try:
        command = typer.main.get_command(build(only))
        status = command.main(
            arguments[1:] if only else arguments or ["--help"], program, standalone_mode=False, obj=arguments
        )
        sys.stdout.flush()
        return int(status or 0)
    except BrokenPipeError:
        return CLOSED_PIPE
    except typer.TyperException as error:
        message = error.format_message()
        split_list = re.search(r"No such option:? '?-\d", message)
        report(
            TensorError(
                message[:1].lower() + message[1:], LIST_HINT if split_list else f"see {program} --help"
            )
        )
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
