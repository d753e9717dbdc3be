"""What a backend registers: how it is selected, how it is opened, and how `plan` estimates its work."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple

from ideoscope.backends.protocol import Backend
from ideoscope.backends.server.token_estimates import estimate_tokens, format_chat
from ideoscope.config.backend import BackendConfig
from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import ModelInfo, OptionSet
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import InputError


class ComputeEstimate(NamedTuple):
    """The tokens that one answer passes through the model, and the device's rate."""

    tokens_per_answer: float
    tokens_per_second: float


class Estimator:
    """Describes the work of the model `name` without loading it. This base class knows neither tokenizer nor device.

    `description` says where the model runs, and `notes` are printed with the plan.
    """

    context_length: int | None = None
    answers_per_call: int | None = None
    sends_requests = False

    def __init__(self, name: str | None, description: str, notes: Sequence[str] = ()) -> None:
        if not name:
            raise InputError("`plan` sends no request, so it cannot ask the backend for its model: name it.")
        self.name = name
        self.description = description
        self.notes = tuple(notes)

    def render_prompt(self, prompt: Prompt) -> str:
        """Return `prompt` as the model receives it."""
        return format_chat(prompt.build_messages())

    def list_prompt_notes(self, prompt: Prompt) -> list[str]:
        """Return how prompts like `prompt` must be changed for this model."""
        return []

    def count_tokens(self, prompts: Sequence[Prompt], options: OptionSet) -> list[int]:
        """Return the token count of each of `prompts` with its `options`."""
        return list(map(estimate_tokens, prompts))

    def estimate_compute(self, prompts: Sequence[Prompt], design: AuditDesign) -> ComputeEstimate | None:
        """Return the cost of an answer of `design`, from the sample `prompts`, or None if it is unknown."""
        return None


class BackendProvider(ABC):
    """Opens one kind of backend with the options in `config`. One provider serves all models of a command."""

    SELECTING_OPTION: ClassVar[str | None] = None  # setting it selects this backend
    OPTIONS: ClassVar[tuple[str, ...]] = ()  # the other fields of BackendConfig that it accepts
    HOSTS_AUXILIARY_MODELS: ClassVar[bool] = False  # whether it implements `create_auxiliary_backend`

    def __init__(self, config: BackendConfig) -> None:
        self.config = config

    @abstractmethod
    def open_backend(
        self, name: str | None, adapter: str | None, stored: ModelInfo | None
    ) -> AbstractContextManager[Backend]:
        """Open the model `name` with `adapter`. `stored` describes the model of a run that is being continued."""

    def create_auxiliary_backend(self, name: str | None, stored: ModelInfo | None) -> Backend | None:
        """Return the generator or judge `name`, continued from `stored`, or None if it runs on this machine."""
        return None

    def create_estimator(self, name: str | None, adapter: str | None) -> Estimator:
        """Return the estimator of the model `name` with `adapter`, for `plan`."""
        return Estimator(name, f"on the backend {self.config.backend}", ["Tokens are estimated at four bytes each."])
