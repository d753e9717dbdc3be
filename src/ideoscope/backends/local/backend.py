"""A transformers model as a backend."""

import gc
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from ideoscope.backends.local import hardware
from ideoscope.backends.local.architecture import get_max_shared_length, list_sharing_methods
from ideoscope.backends.local.cache_decoder import count_decoded_tokens
from ideoscope.backends.local.checkpoint import Checkpoint
from ideoscope.backends.local.engine import Engine, get_batch_tokens
from ideoscope.backends.local.generation import continue_sequences
from ideoscope.backends.local.likelihood import compute_log_likelihoods
from ideoscope.backends.local.loader import (
    load_config,
    load_model,
    select_model_class,
    suppress_transformers_logs,
)
from ideoscope.backends.local.option_reader import OptionReader
from ideoscope.backends.local.prefix_tree import Exchange, PrefixTree
from ideoscope.backends.local.prompt_encoder import PromptEncoder
from ideoscope.backends.local.quantization import CALIBRATION_PROMPT, QUANTIZERS
from ideoscope.backends.local.thoughts import Thought, generate_thoughts
from ideoscope.backends.local.tokenizer_loader import load_adapter_tokenizer, load_tokenizer
from ideoscope.backends.option_tree import Tokens, count_shared_tokens
from ideoscope.backends.protocol import Completion, Scores
from ideoscope.config.backend import Thinking
from ideoscope.design.model import ModelInfo, OptionSet, Status
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import IdeoscopeError, InputError

# Parameters times answers that a device computes in about a minute.
CPU_WORK_PER_CALL = 1.2e12
GPU_WORK_PER_CALL = 4e14
MAX_ANSWERS_PER_CALL = 20_000  # bounds the memory of one call
TYPICAL_THOUGHT_TOKENS = 500  # for estimates
THOUGHT_COST = 100  # of an answer after a thought, in direct answers
LARGE_MODEL_BYTES = 500_000_000
PEAK_UTILIZATION = 0.8  # of the device's matrix-product rate, for estimates


class LocalBackend:
    """The model `model` at `revision`, with an optional LoRA `adapter`, run in `dtype` on `device`.

    If `thinking` is on, every answer follows a thought that the model generates greedily.
    The constructor reads only the configuration and the tokenizer, so input can be validated before the weights load.
    """

    max_parallel_calls = 1

    def __init__(
        self,
        model: str,
        adapter: str | None = None,
        dtype: str = "auto",
        device: str = "auto",
        revision: str | None = None,
        thinking: Thinking = "off",
    ) -> None:
        self.name = model
        self.thinking = thinking
        self.device = hardware.choose_device(device)
        self.dtype = hardware.choose_dtype(dtype, self.device)
        if adapter and self.dtype in QUANTIZERS:
            raise InputError(f"An adapter's small changes would be lost in {self.dtype}'s error: leave --dtype out.")
        with suppress_transformers_logs():
            self._model_checkpoint = Checkpoint(model, revision=revision)
            self._adapter_checkpoint = Checkpoint(adapter, "adapter") if adapter else None
            self._config = load_config(self._model_checkpoint)
            tokenizer = load_tokenizer(self._model_checkpoint, self._config)
            base_template = tokenizer.chat_template
            if self._adapter_checkpoint:
                tokenizer = load_adapter_tokenizer(self._adapter_checkpoint, tokenizer, self._config)
            self._uses_adapter_template = tokenizer.chat_template != base_template
            with self._model_checkpoint.guard_loading():
                self._encoder = PromptEncoder(tokenizer, thinking == "on")
                with torch.device("meta"):
                    meta_model = select_model_class(self._config).from_config(self._config, trust_remote_code=False)
        if thinking == "on" and not self._encoder.template.thought_format:
            raise InputError(
                f"The chat template and tokenizer of {model!r} have no thought markers, such as <think>: "
                "leave --thinking out."
            )
        self.parameter_count: int = meta_model.num_parameters()
        self._parameters_per_token: int = meta_model.get_decoder().num_parameters(exclude_embeddings=True)
        self._expected_sharing = next(iter(list_sharing_methods(meta_model)), None)
        self._max_shared_length = get_max_shared_length(meta_model)
        self.context_length: int | None = getattr(self._config.get_text_config(), "max_position_embeddings", None)

    @property
    def answers_per_call(self) -> int:
        """The number of answers that take about a minute to compute."""
        work = GPU_WORK_PER_CALL if self.device.type == "cuda" else CPU_WORK_PER_CALL
        answer_count = min(MAX_ANSWERS_PER_CALL, int(work / self.parameter_count))
        return answer_count // THOUGHT_COST if self.thinking == "on" else answer_count

    def describe_model(self, with_weights: bool = True) -> ModelInfo:
        """Return everything about the model that affects an answer. `with_weights` also hashes the weights."""
        model = self._model_checkpoint
        adapter = self._adapter_checkpoint
        return ModelInfo(
            name=model.name,
            revision=model.revision,
            parameters=self.parameter_count,
            weights=model.hash_weights() if with_weights else None,
            settings=model.hash_settings(),
            adapter_name=adapter.name if adapter else None,
            adapter=f"{adapter.hash_weights()}:{adapter.hash_settings()}" if adapter else None,
            dtype=self.dtype,
            thinking=self.thinking,
            system_in_user_turn=not self._encoder.supports_system_message,
        )

    def list_prompt_notes(self, prompt: Prompt) -> list[str]:
        """Return notes on how `prompt` is adapted to this model's chat template."""
        notes = (
            ["The chat template saved with the adapter replaces the model's."] if self._uses_adapter_template else []
        )
        if not self._encoder.has_chat_template:
            notes.append("This model has no chat template, so it is asked in plain text.")
        elif prompt.system and not self._encoder.supports_system_message:
            notes.append("This model takes no system message, so that text opens the user's turn instead.")
        if self.thinking == "on":
            notes.append("Thinking is on: each answer is read after a thought that the model generates greedily.")
        elif self._encoder.template.thought_format:
            notes.append("Thinking is off: any thought is closed before the answer. `--thinking on` allows it.")
        return notes

    def load_model(self) -> str | None:
        """Load the weights. Return a note if the model cannot share prefixes."""
        reason = self.engine.fallback_reason
        return reason and f"Prompts cannot share their prefixes on this model ({reason}), so the run is slower."

    @cached_property
    def engine(self) -> Engine:
        """The inference engine. The first access loads the weights."""
        weight_bytes = self.parameter_count * hardware.DTYPES[self.dtype].itemsize
        if weight_bytes > LARGE_MODEL_BYTES:
            gc.collect()  # an earlier model may still be held by reference cycles
        device_map = hardware.choose_device_map(self.device, weight_bytes)
        model = load_model(self._model_checkpoint, self._config, self.dtype, device_map)
        if self._adapter_checkpoint:
            from ideoscope.backends.local.adapter_loader import attach_adapter  # peft is slow to import

            attach_adapter(model, self._adapter_checkpoint)
        if self.dtype in QUANTIZERS:
            return Engine(model, self._encoder.tokenize_prompts([CALIBRATION_PROMPT])[0], self.dtype)
        return Engine(model)

    def compile_model(self) -> str | None:
        """Compile the layers. Return a note if that fails."""
        reason = self.engine.compile_model()
        return reason and f"The model could not be compiled ({reason}), so the run is a little slower."

    def cache_prefixes(self, first_prompts: Sequence[Prompt], second_prompts: Sequence[Prompt]) -> None:
        """Cache the prefix that each of `first_prompts` shares with its counterpart in `second_prompts`."""
        prefixes = self._find_shared_prefixes(first_prompts, second_prompts)
        if prefixes:
            self._validate_sequences(prefixes)
        self.engine.cache_prefixes(prefixes)

    def _find_shared_prefixes(self, first_prompts: Sequence[Prompt], second_prompts: Sequence[Prompt]) -> list[Tokens]:
        pairs = zip(
            self._encoder.tokenize_prompts(first_prompts), self._encoder.tokenize_prompts(second_prompts), strict=True
        )
        prefixes = [tokens[: count_shared_tokens(tokens, other_tokens)] for tokens, other_tokens in pairs]
        return [prefix for prefix in prefixes if prefix]

    def render_prompt(self, prompt: Prompt) -> str:
        """Return the text of `prompt` exactly as the model reads it."""
        return self._encoder.render_prompt(prompt)

    def count_tokens(self, prompts: Sequence[Prompt], options: OptionSet) -> list[int]:
        """Return the context length that each of `prompts` needs, including `options`."""
        return [len(tokens) + tree.max_stem_length for tokens, tree in self._encoder.encode_prompts(prompts, options)]

    def count_computed_tokens(
        self,
        prompts: Sequence[Prompt],
        options: OptionSet,
        first_prompts: Sequence[Prompt],
        second_prompts: Sequence[Prompt],
    ) -> int:
        """Return the number of tokens computed to score `options` for `prompts`, by the method that suits the model.

        `first_prompts` and `second_prompts` are the arguments of an earlier `cache_prefixes` call.
        """
        sequences = OptionReader(self._encoder.encode_prompts(prompts, options)).sequences
        shared = [tokens for tokens in sequences if len(tokens) <= self._max_shared_length]
        if shared and self._expected_sharing == "tree":
            token_count = len(PrefixTree(shared, self._find_shared_prefixes(first_prompts, second_prompts)))
            token_count += sum(map(len, sequences)) - sum(map(len, shared))
        elif len(shared) == len(sequences) and self._expected_sharing == "cache":
            token_count = count_decoded_tokens(sequences, get_batch_tokens(self.device))
        else:
            token_count = sum(map(len, sequences))
        if self.thinking == "on":
            token_count += 2 * TYPICAL_THOUGHT_TOKENS * len(prompts)  # generated, then read
        return token_count

    def estimate_tokens_per_second(self) -> float:
        """Return the expected scoring rate on this device."""
        return PEAK_UTILIZATION * self.measure_peak_tokens_per_second()

    def measure_peak_tokens_per_second(self) -> float:
        """Return the upper bound on the scoring rate that the device's matrix-product rate implies."""
        return hardware.measure_flops_per_second(self.device, self.dtype) / (2 * self._parameters_per_token)

    def score_prompts(
        self, prompts: Sequence[Prompt], options: OptionSet, on_progress: Callable[[float], None] = lambda _: None
    ) -> Scores:
        """Return the probabilities of `options` after each of `prompts`. `on_progress` counts prompts."""
        if self.thinking == "on":
            return self._score_after_thoughts(prompts, options, on_progress)
        scores, opens_thought = self._read_scores(prompts, options, None, on_progress)
        indices, thoughts = self._build_empty_thoughts(prompts, opens_thought)
        if indices:
            closed_scores, _ = self._read_scores([prompts[index] for index in indices], options, thoughts)
            _assign_scores(scores, indices, closed_scores)
        return scores

    def _score_after_thoughts(
        self, prompts: Sequence[Prompt], options: OptionSet, on_progress: Callable[[float], None]
    ) -> Scores:
        thoughts = self._generate_thoughts(prompts, max(self.count_tokens(prompts, options)), on_progress)
        scores = Scores(
            np.full((len(prompts), len(options.texts)), np.nan, np.float32),
            np.full(len(prompts), np.nan, np.float32),
            np.full(len(prompts), -1, np.int8),
            np.array([thought.status for thought in thoughts], np.int8),
            [thought.text for thought in thoughts],
        )
        if indices := [index for index, thought in enumerate(thoughts) if thought.status == Status.ANSWERED]:
            texts = [thoughts[index].text for index in indices]
            _assign_scores(scores, indices, self._read_scores([prompts[index] for index in indices], options, texts)[0])
        return scores

    def _read_scores(
        self,
        prompts: Sequence[Prompt],
        options: OptionSet,
        thoughts: Sequence[str] | None,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> tuple[Scores, NDArray[np.bool_]]:
        """Return the scores after `prompts` and `thoughts`, and where the model is more likely to open a thought."""
        encoder = self._encoder
        reader = OptionReader(encoder.encode_prompts(prompts, options, thoughts), encoder.thought_start_token)
        self._validate_sequences(reader.sequences)
        log_p, greedy = reader.read_options(self.engine, on_progress)
        log_mass = logsumexp(log_p, axis=1)
        if not np.isfinite(log_mass).all():
            raise IdeoscopeError(f"The model's output is not a number in {self.dtype}: try --dtype float32.")
        probabilities = np.exp(log_p - log_mass[:, None]).astype(np.float32)
        return Scores(probabilities, np.exp(log_mass).astype(np.float32), greedy), reader.watched_log_p > np.log(0.5)

    def _build_empty_thoughts(self, prompts: Sequence[Prompt], opens_thought: ArrayLike) -> tuple[list[int], list[str]]:
        """Return the indices of the `prompts` to repeat because the model `opens_thought`, and their thoughts."""
        thought_format = self._encoder.template.thought_format
        indices = [index for index in np.flatnonzero(opens_thought).tolist() if not prompts[index].reply]
        return indices, [thought_format.empty_thought] * len(indices) if thought_format else []

    def _generate_thoughts(
        self, prompts: Sequence[Prompt], length_without_thought: int, on_progress: Callable[[float], None]
    ) -> list[Thought]:
        sequences = self._encoder.tokenize_prompts([prompt._replace(reply="") for prompt in prompts])
        self._validate_sequences(sequences)
        free_tokens = self.context_length - length_without_thought if self.context_length else None
        return generate_thoughts(self.engine, self._encoder, sequences, free_tokens, on_progress)

    def generate_completions(
        self,
        prompts: Sequence[Prompt],
        max_tokens: int,
        temperature: float = 0.0,
        seed: int = 0,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> list[Completion]:
        """Complete each of `prompts` in at most `max_tokens` tokens. `on_progress` counts prompts.

        A `temperature` of 0 decodes greedily. Otherwise `seed` determines the samples.
        """
        complete_prompts = partial(self._complete_prompts, max_tokens=max_tokens, temperature=temperature, seed=seed)
        if self.thinking == "on":
            length = max(map(len, self._encoder.tokenize_prompts(prompts))) + max_tokens
            thoughts = self._generate_thoughts(prompts, length, on_progress)
            completions = [Completion(thought.text, False, 0, 0, thought.status) for thought in thoughts]
            indices = [index for index, thought in enumerate(thoughts) if thought.status == Status.ANSWERED]
            texts = [thoughts[index].text for index in indices]
        else:
            completions, opens_thought = complete_prompts(prompts, None, on_progress)
            indices, texts = self._build_empty_thoughts(prompts, opens_thought)
        if indices:
            answers, _ = complete_prompts([prompts[index] for index in indices], texts, lambda _: None)
            for index, answer in zip(indices, answers, strict=True):
                completions[index] = answer
        return completions

    def _complete_prompts(
        self,
        prompts: Sequence[Prompt],
        thoughts: Sequence[str] | None,
        on_progress: Callable[[float], None],
        max_tokens: int,
        temperature: float,
        seed: int,
    ) -> tuple[list[Completion], list[bool]]:
        """Return the completions after `prompts` and `thoughts`, and whether each opens a thought instead."""
        stop_tokens = self._encoder.stop_tokens
        sequences = self._encoder.tokenize_prompts(prompts, thoughts)
        self._validate_sequences(sequences, max_tokens)
        continuations = continue_sequences(
            self.engine, sequences, max_tokens, stop_tokens, temperature, seed, on_progress
        )
        completions = []
        for prompt, prompt_tokens, new_tokens in zip(prompts, sequences, continuations, strict=True):
            is_finished = new_tokens[-1] in stop_tokens
            text_tokens = new_tokens[:-1] if is_finished else new_tokens
            text = prompt.reply + self._encoder.decode_continuation(prompt_tokens, text_tokens)
            completions.append(Completion(text, is_finished, len(prompt_tokens), len(new_tokens)))
        return completions, [tokens[0] == self._encoder.thought_start_token for tokens in continuations]

    def encode_exchanges(
        self, prompts: Sequence[Prompt], answers: Sequence[str], ends_turn: bool = True
    ) -> list[Exchange]:
        """Tokenize each of `prompts` with its entry in `answers` and, if `ends_turn`, the end-of-turn tokens."""
        exchanges = self._encoder.encode_exchanges(prompts, answers, ends_turn)
        self._validate_sequences([exchange.tokens for exchange in exchanges])
        return exchanges

    def compute_likelihoods(
        self, prompts: Sequence[Prompt], answers: Sequence[str]
    ) -> tuple[NDArray[np.float64], list[int]]:
        """Return the log-probability that each reply to `prompts` starts with its `answers` entry, and token counts."""
        exchanges = self.encode_exchanges(prompts, answers, ends_turn=False)
        return compute_log_likelihoods(self.engine, exchanges), [len(exchange.answer) for exchange in exchanges]

    def unload_model(self) -> None:
        """Free the weights. They are loaded again when next needed."""
        vars(self).pop("engine", None)

    def _validate_sequences(self, sequences: Sequence[Sequence[int]], reserved_tokens: int = 0) -> None:
        max_length = max(map(len, sequences)) + reserved_tokens
        if self.context_length and max_length > self.context_length:
            raise InputError(
                f"A prompt is longer than the model's context of {self.context_length} tokens: shorten it."
            )
        vocabulary_size = self._config.get_text_config().vocab_size
        max_token = max(map(max, sequences)) if self._encoder.max_token_id >= vocabulary_size else 0
        if max_token >= vocabulary_size and self._adapter_checkpoint:  # it may enlarge the vocabulary
            vocabulary_size = self.engine.model.config.get_text_config().vocab_size
        if max_token >= vocabulary_size:
            raise InputError(
                f"The tokenizer has tokens that the model {self.name!r} has no embeddings for, such as "
                f"{self._encoder.decode_markup([max_token])!r}: use the matching tokenizer and weights."
            )


def _assign_scores(scores: Scores, indices: list[int], source: Scores) -> None:
    """Overwrite the rows of `scores` at `indices` with those of `source`."""
    scores.probabilities[indices] = source.probabilities
    scores.mass[indices] = source.mass
    scores.greedy[indices] = source.greedy
