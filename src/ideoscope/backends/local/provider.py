"""The provider of the local engine. torch is imported when a model is opened."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from ideoscope.backends.protocol import Backend
from ideoscope.backends.provider import BackendProvider, ComputeEstimate, Estimator
from ideoscope.config.backend import DEFAULT_MODEL, DeviceConfig, Thinking
from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import ModelInfo, OptionSet
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import InputError

if TYPE_CHECKING:
    from ideoscope.backends.local.backend import LocalBackend


class LocalArguments(NamedTuple):
    """The arguments of LocalBackend."""

    model: str
    adapter: str | None
    dtype: str
    device: str
    revision: str | None
    thinking: Thinking


class LocalEstimator(Estimator):
    """Estimates with the tokenizer of `backend` and the matrix-product rate of its device."""

    def __init__(self, backend: "LocalBackend") -> None:
        super().__init__(backend.name, f"in {backend.dtype} on {backend.device}")
        if backend.thinking == "on":
            self.notes = ("The estimate assumes a typical thought. Its length varies widely between models.",)
        self._backend = backend
        self.context_length = backend.context_length
        self.answers_per_call = backend.answers_per_call

    def render_prompt(self, prompt: Prompt) -> str:
        return self._backend.render_prompt(prompt)

    def list_prompt_notes(self, prompt: Prompt) -> list[str]:
        return self._backend.list_prompt_notes(prompt)

    def count_tokens(self, prompts: Sequence[Prompt], options: OptionSet) -> list[int]:
        return self._backend.count_tokens(prompts, options)

    def estimate_compute(self, prompts: Sequence[Prompt], design: AuditDesign) -> ComputeEstimate:
        token_count = self._backend.count_computed_tokens(prompts, design.option_set, *design.build_prefix_prompts())
        return ComputeEstimate(token_count / len(prompts), self._backend.estimate_tokens_per_second())


class LocalProvider(BackendProvider):
    """Runs the model in this process."""

    OPTIONS = (*DeviceConfig.model_fields, "thinking")

    def open_backend(
        self, name: str | None, adapter: str | None, stored: ModelInfo | None
    ) -> AbstractContextManager[Backend]:
        return nullcontext(self.create_backend(name, adapter, stored))

    def create_estimator(self, name: str | None, adapter: str | None) -> Estimator:
        return LocalEstimator(self.create_backend(name, adapter, None))

    def create_backend(self, name: str | None, adapter: str | None, stored: ModelInfo | None) -> "LocalBackend":
        """Return the model `name` with `adapter`, continued from `stored`. Its weights load on first use."""
        from ideoscope.backends.local.backend import LocalBackend

        return LocalBackend(*self.resolve_arguments(name, adapter, stored))

    def resolve_arguments(self, name: str | None, adapter: str | None, stored: ModelInfo | None) -> LocalArguments:
        """Return the arguments for `name` and `adapter`. A continued run keeps the dtype and commit in `stored`."""
        if stored and stored.server:
            raise InputError(f"This run asks {stored.name} at {stored.server.url}: give --base-url again.")
        name = name or DEFAULT_MODEL
        dtype = self.config.dtype
        if dtype == "auto" and stored and stored.dtype:
            dtype = stored.dtype
        return LocalArguments(
            name, adapter, dtype, self.config.device, get_stored_revision(name, stored), self.config.thinking
        )


def get_stored_revision(name: str, stored: ModelInfo | None) -> str | None:
    """Return the hub commit in `stored`, if it describes the model `name`."""
    return stored.revision if stored and stored.name == name else None
