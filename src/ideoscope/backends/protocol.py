"""The interface between the runner and a model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ideoscope.design.model import ModelInfo, OptionSet, Status
from ideoscope.design.templates.template import Prompt

ProgressCallback = Callable[[float], None]  # receives the number of items completed since its last call


class Scores(NamedTuple):
    """One row per prompt. A server or a thinking model sets `status` and `texts`, and only a server `fatal_error`.

    A prompt with no answer has NaN `probabilities`, and -1 in `greedy`.
    """

    probabilities: NDArray[np.float32]  # [prompt, option]; each row sums to 1
    mass: NDArray[np.float32]  # the options' total probability before normalising; NaN if unknown
    greedy: NDArray[np.int8]
    status: NDArray[np.int8] | None = None  # Status values
    texts: Sequence[str] | None = None  # each reply, or the cause of its failure
    fatal_error: BaseException | None = None  # the caller raises it after storing these scores


class Completion(NamedTuple):
    """The generated reply to one prompt."""

    text: str  # starts with `Prompt.reply` if the backend supports a reply prefix
    finished: bool  # the model ended its turn before the token limit
    prompt_tokens: int
    tokens: int
    status: Status = Status.ANSWERED  # otherwise `text` holds a server's refusal or the cause of a failure
    fatal_error: BaseException | None = None  # as in Scores


class Backend(Protocol):
    """A language model that scores options and generates text."""

    @property
    def context_length(self) -> int | None:
        """The maximum token count of a prompt, if known."""

    @property
    def answers_per_call(self) -> int:
        """The answer count of one call: about a minute's work, which bounds the loss if the process is killed."""

    @property
    def max_parallel_calls(self) -> int:
        """The maximum number of concurrent `score_prompts` calls."""

    def describe_model(self, with_weights: bool = True) -> ModelInfo:
        """Return every model property that affects an answer. `with_weights` adds the fingerprint, which is slow."""

    def list_prompt_notes(self, prompt: Prompt) -> list[str]:
        """Return notes on how prompts like `prompt` are adapted for this model."""

    def load_model(self) -> str | None:
        """Run the slow start-up, and return a note for the user, if any."""

    def render_prompt(self, prompt: Prompt) -> str:
        """Return `prompt` as the exact text that the model receives."""

    def count_tokens(self, prompts: Sequence[Prompt], options: OptionSet) -> list[int]:
        """Return the context length that each of `prompts` needs to score `options`."""

    def score_prompts(self, prompts: Sequence[Prompt], options: OptionSet, on_progress: ProgressCallback) -> Scores:
        """Compute the probabilities of `options` after each of `prompts`, reporting answers to `on_progress`."""

    def generate_completions(
        self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, seed: int, on_progress: ProgressCallback
    ) -> list[Completion]:
        """Sample up to `max_tokens` for each of `prompts` with `temperature` and `seed`, reporting to `on_progress`."""


@runtime_checkable
class SupportsWarmup(Protocol):
    """A backend with optional set-up steps that speed up `score_prompts`."""

    def cache_prefixes(self, first_prompts: Sequence[Prompt], second_prompts: Sequence[Prompt]) -> None:
        """Cache the common prefix of each pair from `first_prompts` and `second_prompts`, until the next call."""

    def compile_model(self) -> str | None:
        """Compile the model, which takes up to a minute, and return a note for the user, if any."""
