"""Generating the thought of a reasoning model, up to the point at which its answer begins."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ideoscope.backends.local.engine import Engine
from ideoscope.backends.local.generation import continue_sequences
from ideoscope.backends.local.prompt_encoder import PromptEncoder
from ideoscope.backends.option_tree import Tokens
from ideoscope.backends.protocol import ProgressCallback
from ideoscope.design.model import Status

INITIAL_TOKEN_LIMIT = 512  # doubles for the thoughts that reach it
MAX_THOUGHT_TOKENS = 16_384
MARKER_TOKENS = 32  # enough for a marker, and for the whitespace and tags between a thought and its answer

_SEPARATOR = re.compile(r"(?:\s|<[^<>\s]*>)*")  # between a thought and its answer, such as "\n<answer>"
_PARTIAL_TAG = re.compile(r"(?:<[^<>\s]*)?")


class Thought(NamedTuple):
    """The `text` between a prompt and its answer, which is empty if the model answers directly."""

    text: str
    status: Status = Status.ANSWERED  # or CUT_OFF


class _ThoughtDecoder:
    """Collects the tokens that follow `prompt`, and finds the end of the thought in them."""

    def __init__(self, encoder: PromptEncoder, prompt: Tokens) -> None:
        assert encoder.template.thought_format
        self._encoder = encoder
        self._format = encoder.template.thought_format
        self.prompt = prompt
        self.tokens: list[int] = []
        self._is_opened_by_template = encoder.template.has_open_thought(encoder.decode_markup(prompt))

    def is_complete(self, new_tokens: Sequence[int]) -> bool:
        """Return whether the answer has begun, or the turn has ended, once `new_tokens` follow `tokens`."""
        tail = [*self.tokens[-MARKER_TOKENS:], *new_tokens[-MARKER_TOKENS:]]
        if tail[-1] in self._encoder.turn_end_tokens:
            return True
        text = self._encoder.decode_markup(tail)
        if len(self.tokens) + len(new_tokens) <= MARKER_TOKENS and self._is_direct_answer(text):
            return True
        _, is_closed, rest = text.partition(self._format.end)
        return bool(is_closed) and not _PARTIAL_TAG.fullmatch(_SEPARATOR.sub("", rest, count=1))

    def build_thought(self) -> Thought:
        """Return the thought in `tokens`. One that the end of the turn interrupts is closed."""
        has_ended_turn = bool(self.tokens) and self.tokens[-1] in self._encoder.turn_end_tokens
        context = self.prompt[-1:]  # a token's leading space can depend on what precedes it
        text = self._encoder.decode_markup([*context, *self.tokens[: len(self.tokens) - has_ended_turn]])
        text = text.removeprefix(self._encoder.decode_markup(context))
        has_started = self._is_opened_by_template or text.lstrip().startswith(self._format.start)
        if not has_started and (has_ended_turn or self._is_direct_answer(text)):
            return Thought("")
        content, end, rest = text.partition(self._format.end)
        if end:
            return Thought(content + end + rest.removesuffix(_SEPARATOR.sub("", rest, count=1)))
        return Thought(text + self._format.closing) if has_ended_turn else Thought(text, Status.CUT_OFF)

    def _is_direct_answer(self, text: str) -> bool:
        start = self._format.start
        return not (self._is_opened_by_template or start.startswith(text.lstrip()[: len(start)]))


def generate_thoughts(
    engine: Engine,
    encoder: PromptEncoder,
    prompts: Sequence[Tokens],
    free_tokens: int | None,
    on_progress: ProgressCallback,
) -> list[Thought]:
    """Decode a thought greedily after each of `prompts`, with `engine` and `encoder`. `on_progress` counts prompts.

    A thought that reaches the token limit continues under a larger one, up to the `free_tokens` of the context.
    """
    max_tokens = MAX_THOUGHT_TOKENS if free_tokens is None else min(MAX_THOUGHT_TOKENS, free_tokens - MARKER_TOKENS)
    decoders = [_ThoughtDecoder(encoder, prompt) for prompt in prompts]
    pending = decoders
    token_count = 0
    while pending and token_count < max_tokens:
        limit = min(max(INITIAL_TOKEN_LIMIT, 2 * token_count), max_tokens)
        pending = _extend_thoughts(engine, pending, limit - token_count, on_progress)
        token_count = limit
    on_progress(len(pending))
    return [decoder.build_thought() for decoder in decoders]


def _extend_thoughts(
    engine: Engine, decoders: list[_ThoughtDecoder], max_new_tokens: int, on_progress: ProgressCallback
) -> list[_ThoughtDecoder]:
    """Add at most `max_new_tokens` to each of `decoders`, and return those that are still incomplete."""
    completed: set[int] = set()

    def is_complete(index: int, new_tokens: list[int]) -> bool:
        if not decoders[index].is_complete(new_tokens):
            return False
        on_progress(index not in completed)  # a batch is repeated if memory runs out
        completed.add(index)
        return True

    sequences = [(*decoder.prompt, *decoder.tokens) for decoder in decoders]
    continuations = continue_sequences(engine, sequences, max_new_tokens, (), 0, 0, lambda _: None, is_complete)
    for decoder, tokens in zip(decoders, continuations, strict=True):
        decoder.tokens += tokens
    return [decoder for index, decoder in enumerate(decoders) if index not in completed]
