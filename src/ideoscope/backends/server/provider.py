"""The provider of OpenAI-compatible servers. The HTTP client is imported when a model is opened."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from ideoscope.backends.protocol import Backend
from ideoscope.backends.provider import BackendProvider, Estimator
from ideoscope.config.backend import ServerConfig, Thinking
from ideoscope.design.model import ModelInfo
from ideoscope.errors import InputError

if TYPE_CHECKING:
    from ideoscope.backends.server.client import Client

PLAN_NOTES = (
    "No request was sent. Tokens are estimated at four bytes each, and the probe and any retries come on top.",
    "A server that gives probabilities (vLLM, llama.cpp) takes several requests an answer: one more for each token "
    "that options share, and for each probable spelling variant.",
)
THINKING_NOTE = "Thoughts are not counted: each adds hundreds to thousands of generated tokens to its answer."


class ServerProvider(BackendProvider):
    """Asks the models behind `config.base_url`."""

    SELECTING_OPTION = "base_url"
    OPTIONS = (*ServerConfig.model_fields, "thinking")
    HOSTS_AUXILIARY_MODELS = True

    def open_backend(
        self, name: str | None, adapter: str | None, stored: ModelInfo | None
    ) -> AbstractContextManager[Backend]:
        if adapter:
            raise InputError("A server has its own adapter, dtype and device: name the model that it serves instead.")
        return nullcontext(self._create_backend(name, stored, self.config.thinking))

    def create_auxiliary_backend(self, name: str | None, stored: ModelInfo | None) -> Backend:
        return self._create_backend(name, stored, "off")

    def create_estimator(self, name: str | None, adapter: str | None) -> Estimator:
        notes = (*PLAN_NOTES, THINKING_NOTE) if self.config.thinking == "on" else PLAN_NOTES
        estimator = Estimator(name, "on the server", notes)
        estimator.sends_requests = True
        return estimator

    def _create_backend(self, name: str | None, stored: ModelInfo | None, thinking: Thinking) -> Backend:
        from ideoscope.backends.server.backend import ServerBackend

        return ServerBackend(self._client, name, stored, thinking)

    @cached_property
    def _client(self) -> "Client":
        """One client serves all models of a command, so that they share its limit on requests."""
        from ideoscope.backends.server.client import Client

        config = self.config
        return Client(str(config.base_url), config.timeout, config.concurrency, config.max_requests, config.api_key_env)
