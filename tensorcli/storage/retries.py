"""What to make of a request that failed: try again, wait for as long as the server asks, or say why not."""

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from tensorcli import waiting
from tensorcli.errors import TensorError
from tensorcli.text import shortened, without_secrets

T = TypeVar("T")
ATTEMPTS = 4
FIRST_PAUSE = 0.25  # seconds; it doubles
LONGEST_WAIT = 600  # seconds, for one request. The Hub counts its limits over five minutes.
_REFUSALS = {
    401: "the server wants credentials (401)",
    403: "access is denied (403)",
    404: "not found (404)",
}
_CREDENTIALS = "credentials come from ~/.netrc for https, the AWS settings for s3, and HF_TOKEN for hf"
_HUB_HINTS = {
    "GatedRepo": "it is gated: accept its terms at the Hub, then set HF_TOKEN or run hf auth login",
    "RepoNotFound": "check its name; if it is private, set HF_TOKEN or run hf auth login",
}


class Replaced(Exception):
    """The file is no longer the version that was opened."""


class Status(Exception):
    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, {key.lower(): value for key, value in headers.items()}


def status_of(error: BaseException | None) -> Status | None:
    """Each library reports an HTTP status in its own way, and often wraps the error that has it."""
    if error is None or isinstance(error, Status):
        return error
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "HTTPStatusCode" in (reply := response.get("ResponseMetadata", {})):
        return Status(reply["HTTPStatusCode"], reply.get("HTTPHeaders", {}))
    if response is not None and hasattr(response, "status_code"):
        return Status(response.status_code, response.headers)
    by_type = {"FileNotFoundError": 404, "PermissionError": 403}.get(type(error).__name__)
    return status_of(error.__cause__) or (Status(by_type, {}) if by_type else None)


def patiently(call: Callable[[], T]) -> T:
    """Retry what may pass, a bounded number of times."""
    failures, waited = 0, 0.0
    while True:
        try:
            return call()
        except (TensorError, Replaced, waiting.Cancelled):
            raise
        except Exception as error:
            reply, kind = status_of(error), type(error).__name__
            if "Credentials" in kind:
                hint = "for a public bucket, set FSSPEC_S3_ANON=1"
                raise TensorError("no AWS credentials were found", hint) from None
            if reply and reply.status < 500 and reply.status not in (408, 429):
                raise Replaced if reply.status == 412 else _refusal(reply) from None
            failure = f"status {reply.status}" if reply else _told(f"{kind}: {error}")
        if reply and (asked := _asked_wait(reply.headers)):
            if (waited := waited + asked) > LONGEST_WAIT:
                cause = f"the server is busy ({failure}), and asks for a wait of {asked:,.0f} s"
                raise TensorError(cause, "run again after that; a server may allow more with credentials")
            waiting.pause(asked, f"waiting {asked:.0f} s, as the server asks ({failure})")
        elif (failures := failures + 1) < ATTEMPTS:
            waiting.pause(FIRST_PAUSE * 2 ** (failures - 1))
        else:
            raise TensorError(f"the request failed {ATTEMPTS} times; the last time: {failure}")


def _told(text: str) -> str:
    return shortened(without_secrets(re.sub(r"\?\S+", "", text)), 300)


def _refusal(reply: Status) -> TensorError:
    cause = _REFUSALS.get(reply.status, f"the server refused the request ({reply.status})")
    reason, code = reply.headers.get("x-error-message"), reply.headers.get("x-error-code", "")
    hint = _HUB_HINTS.get(code, _CREDENTIALS if reply.status in (401, 403) else "")
    return TensorError(f"{cause}: {_told(reason)}" if reason else cause, hint)


def _asked_wait(headers: Mapping[str, str]) -> float:
    """Retry-After is seconds or a date. With a limit used up, the Hub gives the seconds in RateLimit."""
    after = headers.get("retry-after", "").strip()
    seconds = re.fullmatch(r"([0-9]{1,9}(\.[0-9]*)?)", after)
    if seconds := seconds or re.search(r"\br=0; ?t=([0-9]{1,9})", headers.get("ratelimit", "")):
        return math.ceil(float(seconds[1]))
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(after).timestamp() - time.time(), 0)
    return 0
