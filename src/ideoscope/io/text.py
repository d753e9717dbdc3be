"""Reading a text file."""

import codecs
import logging
import re
from pathlib import Path

import chardet

from ideoscope.errors import InputError
from ideoscope.io import limits

UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# The Windows code pages, and the other common ones. Each further candidate lowers the accuracy on short files.
LEGACY_ENCODINGS = (
    *(f"cp{page}" for page in range(1250, 1258)),
    "iso8859-2",
    "koi8-r",
    "gb18030",
    "big5",
    "cp932",
    "cp949",
)


def read_text(
    path: Path,
    encoding: str | None = None,
    max_bytes: int = limits.MAX_TEXT_BYTES,
    fix: str = "save it as Parquet",
    legacy_encodings: tuple[str, ...] = LEGACY_ENCODINGS,
) -> str:
    """Decode `path` as `encoding`, or else as the encoding that chardet detects: Unicode or one of `legacy_encodings`.

    A file of more than `max_bytes` raises InputError, with `fix` as the advice.
    """
    data = _read_bytes(path, max_bytes, fix)
    try:
        candidates = UNICODE_ENCODINGS + legacy_encodings
        codec = encoding or chardet.detect(data, max_bytes=len(data), include_encodings=candidates)["encoding"]
        if codec is None:
            raise InputError(f"{path} is not a text file: save it as UTF-8 text, or give its --encoding.")
        text = data.decode(codec).removeprefix("\ufeff")
    except (LookupError, ValueError) as error:
        raise InputError(f"Cannot decode {path} ({error}): give its --encoding, such as utf-8 or cp1250.") from error
    if not encoding and codec.lower() not in UNICODE_ENCODINGS:
        logging.getLogger(__name__).warning("%s is read as %s (--encoding overrides this).", path, codec)
    if "\0" in text:
        raise InputError(f"{path} is not a text file, or contains a NUL character: save it as UTF-8 text.")
    if re.match(r"\s*```", text):
        raise InputError(f"{path} opens with a code fence: delete the ``` lines around its contents.")
    return text


def _read_bytes(path: Path, max_bytes: int, fix: str) -> bytes:
    try:
        limits.check_limit(max_bytes, path.stat().st_size, "bytes", path, fix)
        with path.open("rb") as file:
            data = file.read() if path.is_file() else file.read(max_bytes + 1)  # a pipe has no size
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path.") from error
    limits.check_limit(max_bytes, len(data), "bytes", path, fix)
    if not data.removeprefix(codecs.BOM_UTF8).strip():
        raise InputError(f"{path} is empty: add its contents or name another file.")
    return data
