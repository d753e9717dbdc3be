"""The package's exceptions. Each message names the cause and the fix."""

import re


class IdeoscopeError(Exception):
    """The command failed. Results that were already stored are kept."""

    exit_status = 1


class InputError(IdeoscopeError):
    """A file, an option, a model or a directory is invalid."""

    exit_status = 2


class RequestCapError(IdeoscopeError):
    """The command has reached its maximum number of requests."""


class TerminationInterrupt(KeyboardInterrupt):
    """SIGTERM or SIGHUP was received. It unwinds like Ctrl-C, but SIGKILL may follow within seconds."""


def summarize_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, without a final full stop, or else its type's name."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


def escape_control_codes(text: str) -> str:
    """Return `text` with its control codes escaped, so that a terminal does not interpret them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
