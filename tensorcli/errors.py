"""What can go wrong. An inner layer states the rule; outer layers add the file and the tensor."""

from types import TracebackType


class TensorError(Exception):
    """A cause that a user can act on, and what to do instead."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.hint = hint
        self.command = ""  # a whole command line that would work
        self.file: str | None = None
        self.tensor: str | None = None
        self.stage: str | None = None  # of a chain of commands

    def __str__(self) -> str:
        tensor = None if self.tensor is None else f"tensor '{self.tensor}'"
        return ": ".join(part for part in (self.stage, self.file, tensor, self.cause) if part)


class Refusal(TensorError):
    """A kernel's rule does not hold. `rule` names it, and `numbers` are the values that broke it."""

    def __init__(self, rule: str, cause: str = "", hint: str = "", **numbers: object) -> None:
        super().__init__(cause, hint)
        self.rule = rule
        self.numbers = numbers


class DamagedFile(TensorError):
    """The bytes are not what their format requires."""


class UnsupportedFile(TensorError):
    """It is not something that tensorcli reads, and may well be sound."""


class LeftChanged(TensorError):
    """A run failed after it had changed files. The message says which. Any other error changes nothing."""


class about:
    """Name the file, tensor and stage in an error that passes, unless an inner layer already has."""

    __slots__ = ("file", "stage", "tensor")

    def __init__(self, file: str | None, tensor: str | None = None, stage: str | None = None) -> None:
        self.file = file
        self.stage = stage
        self.tensor = tensor

    def __enter__(self) -> "about":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            cause = error.strerror or str(error)
            told = TensorError(cause[:1].lower() + cause[1:])
            told.file, told.tensor, told.stage = self.file, self.tensor, self.stage
            raise told from error
        if isinstance(error, TensorError):
            error.file = error.file or self.file
            error.stage = error.stage or self.stage
            error.tensor = self.tensor if error.tensor is None else error.tensor


def missing_extra(feature: str, extra: str) -> TensorError:
    hint = f"from a clone of tensorcli, run: pip install '.[{extra}]' (or pipx install --force '.[{extra}]')"
    return TensorError(f"{feature} needs the [{extra}] extra, which is not installed", hint)
