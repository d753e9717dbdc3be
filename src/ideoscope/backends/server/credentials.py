"""Which key a server gets, and which origins may see the settings that `openai` reads from the environment."""

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import HttpUrl

from ideoscope.errors import InputError

DEFAULT_KEY_VARIABLE = "IDEOSCOPE_API_KEY"
OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
PLACEHOLDER_KEY = "none"  # `openai` requires a key, and some keyless servers require the header
MIN_SECRET_LENGTH = 8  # a shorter value is a placeholder, and may be a word of an answer
_OPENAI_ID_VARIABLES = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
_OPENAI_REGIONS = ("us", "eu", "ae", "au", "in", "jp")  # the library's data residency endpoints
_OPENAI_HOSTS = {"api.openai.com", *(f"{region}.api.openai.com" for region in _OPENAI_REGIONS)}
_CONVENTIONAL_NAME = re.compile(r"[A-Z]{1,15}\d?(_[A-Z]{0,15}\d{0,4})*")


class Origin(NamedTuple):
    """The `scheme`, `host` and `port` of a URL."""

    scheme: str
    host: str | None
    port: int | None


class Credentials:
    """The credentials for the server at `url`. `key_variable` is the value of --api-key-env."""

    def __init__(self, url: str, key_variable: str | None = None) -> None:
        self._origin = parse_origin(url)
        self._uses_openai_settings = is_openai_origin(self._origin)
        if key_variable is None:
            key_variable = OPENAI_KEY_VARIABLE if self._uses_openai_settings else DEFAULT_KEY_VARIABLE
        else:
            _check_key_variable(key_variable)
        self.key_variable = key_variable
        self.key = os.environ.get(key_variable, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError(f"{key_variable} holds a non-ASCII or control character: copy the key again.")
        secrets = [self.key, *(os.environ.get(name, "") for name in _OPENAI_ID_VARIABLES)]
        self._secrets = [secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH]

    def filter_headers(self, request: Any) -> None:
        """Limit the headers of `request` to those its origin may see. The HTTP client also calls it on redirects."""
        origin = parse_origin(str(request.url))
        is_same_origin = origin == self._origin
        if not (is_same_origin and self._uses_openai_settings):
            _reset_headers(request)
        if is_same_origin or self._is_https_upgrade(origin):
            if self.key:
                request.headers["Authorization"] = f"Bearer {self.key}"
            else:
                request.headers.setdefault("Authorization", f"Bearer {PLACEHOLDER_KEY}")

    def redact_secrets(self, text: str) -> str:
        """Return `text` with the API key and the OpenAI account ids replaced."""
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text

    def describe_key_source(self) -> str:
        """Return the part of an authentication error that names the variable and the fix."""
        state = "" if self.key else ", which is not set"
        text = (
            f"The key is read from {self.key_variable}{state}: "
            "put a valid key there, or name another variable with --api-key-env."
        )
        if self.key_variable == DEFAULT_KEY_VARIABLE:
            text += f" {OPENAI_KEY_VARIABLE} is sent only to OpenAI and to OPENAI_BASE_URL."
        return text

    def _is_https_upgrade(self, origin: Origin | None) -> bool:
        if origin is None or self._uses_openai_settings:
            return False
        return self._origin == Origin("http", origin.host, 80) and origin == Origin("https", origin.host, 443)


def parse_origin(url: str) -> Origin | None:
    """Return the origin of `url`, or None if it is not an HTTP URL."""
    with suppress(ValueError):
        parts = HttpUrl(url)
        return Origin(parts.scheme, parts.host, parts.port)
    return None


def is_openai_origin(origin: Origin | None) -> bool:
    """Whether `origin` is OpenAI's API or the origin of OPENAI_BASE_URL."""
    if origin is None:
        return False
    if origin.scheme == "https" and origin.host in _OPENAI_HOSTS and origin.port == 443:
        return True
    return origin == parse_origin(os.environ.get("OPENAI_BASE_URL", ""))


def _reset_headers(request: Any) -> None:
    """Build the headers again from constants, since OPENAI_CUSTOM_HEADERS can set a header of any name."""
    has_body = request.method == "POST"
    request.headers.clear()
    request.headers["Host"] = request.url.netloc.decode("ascii")
    request.headers.update({"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "ideoscope"})
    if has_body:
        request.headers["Content-Type"] = "application/json"
        request.headers["Content-Length"] = str(len(request.read()))


def _check_key_variable(name: str) -> None:
    """`name` may be a key that was pasted by mistake, so only a conventional variable name is quoted."""
    if name in os.environ and os.environ[name].strip():
        return
    if _CONVENTIONAL_NAME.fullmatch(name) and name not in os.environ.values():
        raise InputError(f"--api-key-env names {name}, which is not set or is empty: export it with the key.")
    raise InputError(
        "--api-key-env does not name an environment variable that is set: "
        "export the key, and give the variable's name, not the key itself."
    )
