"""What a server's `/v1/models` says about its models."""

import hashlib
import json
from contextlib import suppress

from ideoscope.backends.server.client import Client, Json, RejectedError
from ideoscope.errors import InputError

_CONTEXT_KEY = "n_ctx"  # in llama.cpp's `meta`: a launch setting, unlike the model's sizes beside it


class ModelList:
    """The models that the server of `client` lists, which are none if it has no such route."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._models: list[Json] = []
        with suppress(RejectedError, KeyError, TypeError):
            response = client.send_request("models", attempts=5, optional=True)
            self._models = [model for model in response["data"] if isinstance(model["id"], str)]

    def get_only_name(self) -> str:
        """Return the name of the only model, or raise InputError."""
        names = [model["id"] for model in self._models]
        if not names:
            raise InputError(f"The server lists 0 models: name one. {self._client.credentials.describe_key_source()}")
        if len(names) > 1:
            raise InputError(f"The server lists {len(names)} models: name one, such as {names[0]}.")
        return names[0]

    def get_context_length(self, name: str) -> int | None:
        """Return the token limit of one request to the model `name`, which llama.cpp and vLLM report."""
        for model in self._find_entries(name):
            meta = model.get("meta")
            length = meta.get(_CONTEXT_KEY) if isinstance(meta, dict) else model.get("max_model_len")
            if isinstance(length, int) and length > 0:
                return length
        return None

    def compute_fingerprint(self, name: str, stored_fingerprint: str | None) -> str | None:
        """Hash the metadata of the model `name`: vLLM reports a path, and llama.cpp the model's sizes.

        The `stored_fingerprint` of an earlier release covers the context length too, and is kept if it matches.
        """
        metadata = [(model.get("root"), model.get("meta")) for model in self._find_entries(name)]
        if not metadata or not any(metadata[0]):
            return None
        if _hash_json(metadata) == stored_fingerprint:
            return stored_fingerprint
        return _hash_json([(root, _remove_context_length(meta)) for root, meta in metadata])

    def _find_entries(self, name: str) -> list[Json]:
        return [model for model in self._models if model["id"] == name or len(self._models) == 1]


def _remove_context_length(meta: object) -> object:
    return {key: value for key, value in meta.items() if key != _CONTEXT_KEY} if isinstance(meta, dict) else meta


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
