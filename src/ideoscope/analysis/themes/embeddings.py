"""Sentence embeddings of personas, cached by their text."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ideoscope.errors import IdeoscopeError, InputError, summarize_error
from ideoscope.io.filesystem import get_cache_directory, replace_path_atomically
from ideoscope.stats.clusters import MAX_FIT_SAMPLES

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CHUNK_SIZE = 2048  # texts per cache file. Runs with the same persona set and seed share these files.


def embed_texts(texts: Sequence[str]) -> NDArray[np.float16]:
    """Return the embeddings of `texts`, from the cache where possible.

    Texts beyond `MAX_FIT_SAMPLES` are only assigned to clusters, so they may be embedded at reduced precision.
    """
    if len(texts) > MAX_FIT_SAMPLES:
        logging.getLogger(__name__).warning(
            "Finding the themes of %s personas takes minutes, the first time. --themes 0 leaves them out.",
            f"{len(texts):,}",
        )
    chunks = []
    for start in range(0, len(texts), CHUNK_SIZE):
        chunk_texts = list(texts[start : start + CHUNK_SIZE])
        chunks.append(_embed_chunk(chunk_texts, exact=start < MAX_FIT_SAMPLES))
    return np.concatenate(chunks)


def _embed_chunk(texts: list[str], exact: bool) -> NDArray[np.float16]:
    cache_key = hashlib.sha256(json.dumps([EMBEDDING_MODEL, exact, texts]).encode()).hexdigest()
    path = get_cache_directory() / "embeddings" / f"{cache_key}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    vectors = encode_texts(texts, exact).astype(np.float16)
    # A read-only cache is not an error: the vectors are recomputed next time.
    with suppress(InputError), replace_path_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, vectors)
    return vectors


def encode_texts(texts: list[str], exact: bool) -> NDArray[np.float32]:
    """Embed `texts` without the cache: in float32 if `exact`, and otherwise in the device's default dtype."""
    return _load_model(exact).encode(texts, batch_size=64, normalize_embeddings=True, show_progress_bar=False)


@cache
def _load_model(exact: bool) -> Any:
    from sentence_transformers import SentenceTransformer

    from ideoscope.backends.local.hardware import DTYPES, choose_device, choose_dtype
    from ideoscope.backends.local.loader import suppress_transformers_logs

    dtype = "float32" if exact else choose_dtype("auto", choose_device("auto"))
    try:
        with suppress_transformers_logs():
            return SentenceTransformer(EMBEDDING_MODEL).to(DTYPES[dtype])
    except OSError as error:
        raise IdeoscopeError(
            f"Cannot load {EMBEDDING_MODEL} ({summarize_error(error)[:80]}): "
            "run once with network access, or use --group-by."
        ) from error
