"""A model's chat template, with its date pinned and its reasoning mode set."""

import json
import re
from contextlib import suppress
from functools import partial
from typing import Any

from jinja2 import TemplateError

from ideoscope.backends.local.thought_format import ThoughtFormat, iter_thought_formats
from ideoscope.backends.option_tree import count_shared_tokens
from ideoscope.design.templates.template import PINNED_DATE
from ideoscope.errors import InputError, summarize_error

PROBE = "ideoscope-probe"
_QUESTION = "ideoscope-question"

Chat = list[dict[str, str]]


def _pin_date(template: str) -> str:
    """Replace each `strftime_now` call in `template` by the pinned date, so that prompts are reproducible."""
    clock_call = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(clock_call, lambda call: json.dumps(PINNED_DATE.strftime(call[2])), template)


def _build_thinking_variables(is_thinking: bool) -> dict[str, Any]:
    """Return the variables by which templates select their reasoning mode. A template ignores those of others."""
    variables: dict[str, Any] = dict.fromkeys(("enable_thinking", "thinking", "reasoning"), is_thinking)
    return variables if is_thinking else variables | {"thinking_budget": 0}


class ChatTemplate:
    """Renders chats with the template of the transformers `tokenizer`, or as plain text if it has none.

    A rendered chat ends where the model's thought continues if `is_thinking`, and otherwise where its answer begins.
    """

    def __init__(self, tokenizer: Any, is_thinking: bool) -> None:
        self._tokenizer = tokenizer
        self.is_thinking = is_thinking
        self._source = _pin_date(tokenizer.get_chat_template()) if tokenizer.chat_template else None
        self.supports_system_message = False
        self.thought_format: ThoughtFormat | None = None
        self.answer_suffix: str = tokenizer.eos_token or "\n"  # ends the model's turn
        self._removed_text = ""  # of the generation prompt, before an answer with no thought
        self._answer_prefix = ""  # replaces it
        self._opens_thought = False
        if self._source:
            self.supports_system_message = self._has_system_role()
            self.thought_format = self._find_thought_format()
            self._find_answer_affixes()

    def render_chats(self, chats: list[Chat]) -> list[str]:
        """Return the text of each of `chats`, with the generation prompt."""
        if not self._source:
            return ["\n\n".join(turn["content"] for turn in chat) for chat in chats]
        texts = self._apply_template(chats, self.is_thinking)
        return texts if self.is_thinking else list(map(self.skip_thought, texts))

    def skip_thought(self, text: str) -> str:
        """Extend `text`, which ends in the generation prompt, to the start of an answer with no thought."""
        thought_format = self.thought_format
        if thought_format and self.has_open_thought(text) and thought_format.end not in self._answer_prefix:
            return text + thought_format.closing
        return text.removesuffix(self._removed_text) + self._answer_prefix

    def has_open_thought(self, text: str) -> bool:
        """Return whether the generation prompt at the end of `text` opens a thought. A system message can decide it."""
        if self.thought_format is None or text.rstrip().endswith(self.thought_format.end):
            return False
        return self._opens_thought or text.rstrip().endswith(self.thought_format.start.rstrip())

    def _apply_template(self, chats: list[Chat], is_thinking: bool, add_generation_prompt: bool = True) -> list[str]:
        apply_template = partial(
            self._tokenizer.apply_chat_template,
            chats,
            chat_template=self._source,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            date_string=PINNED_DATE.strftime("%d %b %Y"),
        )
        with suppress(TemplateError):  # a template with only one mode may reject the other
            return list(apply_template(**_build_thinking_variables(is_thinking)))
        try:
            return list(apply_template())
        except TemplateError as error:
            raise InputError(f"The model's chat template fails ({summarize_error(error)}): correct it.") from error

    def _has_system_role(self) -> bool:
        try:
            chat = [{"role": "system", "content": PROBE}, {"role": "user", "content": "?"}]
            return PROBE in self._apply_template([chat], self.is_thinking)[0]
        except InputError:
            return False

    def _find_thought_format(self) -> ThoughtFormat | None:
        """Search the generation prompts first, then the template's source and the added tokens for a pair of tags."""
        for is_thinking in (self.is_thinking, not self.is_thinking):
            [text] = self._apply_template([[{"role": "user", "content": _QUESTION}]], is_thinking)
            if thought_format := next(iter_thought_formats(text.partition(_QUESTION)[2]), None):
                return thought_format
        known_text = "\n".join([str(self._source), *self._tokenizer.get_added_vocab()])
        return next(
            (
                candidate
                for candidate in iter_thought_formats(known_text + re.sub("(?<=[<[])/", "", known_text))
                if candidate.end in known_text or not candidate.end.startswith(("</", "[/"))
            ),
            None,
        )

    def _find_answer_affixes(self) -> None:
        """Compare the generation prompt with the text around an answer that the template itself writes."""
        question = [{"role": "user", "content": _QUESTION}]
        [prompt_text] = self._apply_template([question], self.is_thinking)
        [answered_text] = self._apply_template(
            [[*question, {"role": "assistant", "content": PROBE}]], self.is_thinking, add_generation_prompt=False
        )
        before, has_answer, suffix = answered_text.partition(PROBE)
        self.answer_suffix = suffix or self.answer_suffix
        generation_prompt = prompt_text.partition(_QUESTION)[2]
        thought_format = self.thought_format
        is_extended = before.startswith(prompt_text)
        if is_extended:
            self._answer_prefix = before.removeprefix(prompt_text)
        if thought_format and thought_format.start in generation_prompt + self._answer_prefix:
            self._opens_thought = thought_format.is_open(generation_prompt)
            if thought_format.is_open(generation_prompt + self._answer_prefix):
                self._answer_prefix += thought_format.closing
        elif has_answer and not is_extended:
            # Any other addition to the generation prompt may open a thought in an unknown format, so it is removed.
            shared = before[: count_shared_tokens(list(map(ord, prompt_text)), list(map(ord, before)))]
            removed, added = prompt_text.removeprefix(shared), before.removeprefix(shared)
            if _QUESTION in shared and (removed + added).strip() and "</" not in removed:
                self._removed_text, self._answer_prefix = removed, added
