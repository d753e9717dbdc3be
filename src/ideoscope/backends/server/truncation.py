"""Detecting a server that truncates a long prompt instead of rejecting it, as Ollama does."""

import threading
from collections.abc import Callable

from ideoscope.backends.server.client import RejectedError, RequestError
from ideoscope.design.templates.template import Prompt

FILLER_WORD = " word"  # at least one token in any tokenizer
TURN_OVERHEAD_BYTES = 32  # an allowance for the chat template's tokens

TokenCounter = Callable[[Prompt], int]  # sends a prompt, and returns the server's `usage.prompt_tokens`


class TruncationCheck:
    """A truncating server reports one token count for all prompts beyond its context. Filler prompts detect it."""

    def __init__(self, short_prompt_tokens: int) -> None:
        """`short_prompt_tokens` is the server's count for a short prompt, or 0 if it reports none."""
        self._short_prompt_tokens = short_prompt_tokens
        self._is_probe_complete = not short_prompt_tokens
        self._verified_tokens = 0
        self._truncated_count: int | None = None
        self._lock = threading.Lock()

    def probe_context(self, prompt: Prompt, count_tokens: TokenCounter) -> None:
        """Test the context with `count_tokens` up to the length of `prompt`, unless an earlier test covered it."""
        max_tokens = get_max_tokens(prompt)
        with self._lock:
            if self._is_probe_complete or max_tokens <= self._verified_tokens:
                return
            word_count = max_tokens * 3 // 2
            try:
                token_count = count_tokens(Prompt("", FILLER_WORD * word_count))
                if token_count < word_count and token_count == count_tokens(Prompt("", FILLER_WORD * 2 * word_count)):
                    self._is_probe_complete = True
                    if token_count > self._short_prompt_tokens:  # else the server reports a constant
                        self._truncated_count = token_count
            except RejectedError:  # this server rejects a long prompt
                self._is_probe_complete = True
            self._verified_tokens = word_count

    def verify_prompt(self, prompt: Prompt, prompt_tokens: int, count_tokens: TokenCounter) -> None:
        """Raise RequestError if `prompt_tokens`, or a recount by `count_tokens`, shows that `prompt` was truncated."""
        limit = self._truncated_count
        if limit is None:
            return
        if prompt_tokens != limit and prompt.history and get_max_tokens(prompt) > limit:
            # Entire turns may have been dropped, which leaves a lower count. A single turn shows the overflow.
            merged_text = "\n".join(turn["content"] for turn in prompt.build_messages())
            prompt_tokens = count_tokens(Prompt("", merged_text))
        if prompt_tokens == limit:
            raise RequestError(
                f"the server truncated the prompt to {limit:,} tokens: raise its context length "
                "(OLLAMA_CONTEXT_LENGTH for Ollama) and run again"
            )


def get_max_tokens(prompt: Prompt) -> int:
    """Return an upper bound on the token count of `prompt`: a token holds at least one byte."""
    return sum(TURN_OVERHEAD_BYTES + len(turn["content"].encode(errors="replace")) for turn in prompt.build_messages())
