"""From prompts to tokens, through the model's chat template."""

import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ideoscope.backends.local.chat_template import PROBE, ChatTemplate
from ideoscope.backends.local.prefix_tree import Exchange
from ideoscope.backends.local.tokenizer import SPLITTER, BulkTokenizer
from ideoscope.backends.option_tree import ANCHOR, OptionTree, Tokens, Variant, count_shared_tokens, list_variants
from ideoscope.design.model import OptionSet
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import InputError

TAIL_TOKENS = 8  # prompts that agree in this many final tokens tokenize their options identically
_ESCAPING_PROBE = 'a "b" <c> & d\'s\n\né\\  {e}\r\nF'  # what a template that edits or escapes its text would change
_NEEDS_SPACE = re.compile(r"[A-Za-z0-9À-ӿ:,.;?!]\Z")


class PromptEncoder:
    """Renders and tokenizes prompts with the transformers `tokenizer` and its chat template.

    If `is_thinking`, the template's reasoning mode is on. Where a method takes `thoughts`, each precedes the reply of
    its prompt, and holds the markers that the template does not write. An empty one skips the thought.
    """

    def __init__(self, tokenizer: Any, is_thinking: bool = False) -> None:
        self._tokenizer = tokenizer
        self.template = ChatTemplate(tokenizer, is_thinking)
        self.has_chat_template = bool(tokenizer.chat_template)
        # A chat template writes its own first token.
        self._bulk_tokenizer = BulkTokenizer(tokenizer.backend_tokenizer, add_bos=not self.has_chat_template)
        self._backend = self._bulk_tokenizer.backend
        self.max_token_id = self._bulk_tokenizer.max_token_id
        # Some vocabularies keep runs of spaces and plain words among their added tokens. Those are text.
        added_tokens = self._backend.get_added_tokens_decoder()
        controls = [
            token.content
            for token in added_tokens.values()
            if token.special or re.fullmatch(r"[<\[].+[>\]]", token.content)
        ]
        self._control_pattern = re.compile("|".join(re.escape(text) for text in controls if len(text) > 1) or "(?!)")
        self._trees: dict[tuple[OptionSet, tuple[Tokens, ...]], OptionTree] = {}  # by the options' tokens
        self.supports_system_message = self.template.supports_system_message
        # Any control token ends an answer: the model has left its turn.
        self.stop_tokens = frozenset(
            token_id for token_id, token in added_tokens.items() if self._control_pattern.fullmatch(token.content)
        )
        # A thought may hold other control tokens, so only these end it.
        self.turn_end_tokens = self._find_control_tokens(self.template.answer_suffix + (tokenizer.eos_token or ""))
        self.thought_start_token: int | None = None
        if thought_format := self.template.thought_format:
            self.turn_end_tokens -= self._find_control_tokens(thought_format.empty_thought)
            [anchor, tokens] = self._bulk_tokenizer([ANCHOR, ANCHOR + thought_format.start])
            self.thought_start_token = tokens[count_shared_tokens(anchor, tokens)]

    def render_prompt(self, prompt: Prompt) -> str:
        """Return the text of `prompt` exactly as the model reads it, up to its thought if it thinks."""
        thought_format = self.template.thought_format
        if thought_format and thought_format.is_open(prompt.reply):
            raise InputError(f"The template's `reply` opens a thought: remove {thought_format.start.strip()} from it.")
        if self.template.is_thinking:
            prompt = prompt._replace(reply="")
        return self._render_prompts([prompt])[0].replace(SPLITTER, "")

    def encode_prompts(
        self, prompts: Sequence[Prompt], options: OptionSet, thoughts: Sequence[str] | None = None
    ) -> list[tuple["array[int]", OptionTree]]:
        """Return the tokens of each of `prompts` with its entry in `thoughts`, and the tree of `options` after them."""
        texts = self._render_with_thoughts(prompts, thoughts)
        encoded = []
        by_tail: dict[bytes, tuple[int, Tokens, OptionTree]] = {}
        for text, tokens in zip(texts, self._bulk_tokenizer(texts), strict=True):
            tail = tokens[-TAIL_TOKENS:].tobytes()
            if tail not in by_tail:
                by_tail[tail] = self._tokenize_options(text, tokens, options)
            replaced_count, replacement, tree = by_tail[tail]
            del tokens[len(tokens) - replaced_count :]
            tokens.extend(replacement)
            encoded.append((tokens, tree))
        return encoded

    def tokenize_prompts(self, prompts: Sequence[Prompt], thoughts: Sequence[str] | None = None) -> list[Tokens]:
        """Return the tokens of each of `prompts` with its entry in `thoughts`."""
        return list(map(tuple, self._bulk_tokenizer(self._render_with_thoughts(prompts, thoughts))))

    def encode_exchanges(self, prompts: Sequence[Prompt], answers: Sequence[str], ends_turn: bool) -> list[Exchange]:
        """Tokenize each of `prompts` with its entry in `answers` and, if `ends_turn`, the end-of-turn tokens."""
        texts = self._render_prompts(prompts)
        suffix = self.template.answer_suffix.rstrip() if ends_turn else ""
        full_texts = [self._append_answer(text, answer) + suffix for text, answer in zip(texts, answers, strict=True)]
        full_sequences = self._bulk_tokenizer(full_texts)
        return [
            Exchange(tuple(tokens), max(1, count_shared_tokens(prompt_tokens, tokens)))
            for prompt_tokens, tokens in zip(self._bulk_tokenizer(texts), full_sequences, strict=True)
        ]

    def decode_continuation(self, prompt: Tokens, new_tokens: Tokens) -> str:
        """Decode `new_tokens` after `prompt`, since a token's leading space can depend on what precedes it."""
        context = prompt[-TAIL_TOKENS:]
        return self._decode_tokens(context + new_tokens).removeprefix(self._decode_tokens(context))

    def decode_markup(self, tokens: Sequence[int]) -> str:
        """Return the text of `tokens`, including their control tokens."""
        return self._backend.decode(list(tokens), skip_special_tokens=False)

    def _find_control_tokens(self, text: str) -> frozenset[int]:
        return self.stop_tokens.intersection(self._backend.encode(text, add_special_tokens=False).ids)

    def _append_answer(self, text: str, answer: str) -> str:
        return text + (" " if _NEEDS_SPACE.search(text) else "") + self._escape_control_tokens(answer)

    def _tokenize_options(self, text: str, tokens: Sequence[int], options: OptionSet) -> tuple[int, Tokens, OptionTree]:
        """Return how many final `tokens` of `text` change when `options` follow, their replacement, and the tree.

        A final space merges into the options. Two line breaks may split into two tokens, which stay in the prompt so
        that their own probability does not enter the options' mass.
        """
        answers = self._bulk_tokenizer(
            [self._append_answer(text, option) + self.template.answer_suffix for option in options.texts]
        )
        kept_length = min(count_shared_tokens(tokens, answer) for answer in answers)
        shared_length = min(count_shared_tokens(answers[0], answer) for answer in answers)
        ending = self._decode_tokens(tuple(tokens[kept_length:]))
        while not ending.startswith(self._decode_tokens(tuple(answers[0][kept_length:shared_length]))):
            shared_length -= 1
        context = answers[0][: shared_length if ending else kept_length]
        spellings = tuple(tuple(answer[len(context) :]) for answer in answers)
        if (options, spellings) not in self._trees:
            tree = OptionTree(spellings, self._tokenize_variants(text, context, options), self._decode_tokens)
            if not tree.is_unambiguous:
                raise InputError("This model's tokenizer cannot tell two of the options apart: reword them.")
            self._trees[options, spellings] = tree
        return len(tokens) - kept_length, tuple(context[kept_length:]), self._trees[options, spellings]

    def _tokenize_variants(self, text: str, context: Sequence[int], options: OptionSet) -> list[Variant]:
        """Return the tokens with which each variant of `options` continues `context`, the tokens of `text`."""
        [anchor] = self._bulk_tokenizer([ANCHOR])
        variants = []
        for option, variant in list_variants(options):
            if variant[0].isspace():
                prefix = tuple(anchor)
                answered_text = ANCHOR + self._escape_control_tokens(variant)
            else:
                prefix = tuple(context)
                answered_text = self._append_answer(text, variant)
            tokens = tuple(self._bulk_tokenizer([answered_text + self.template.answer_suffix])[0])
            if tokens[: len(prefix)] == prefix:  # otherwise the variant cannot follow these tokens
                variants.append((option, tokens[len(prefix) :]))
        return variants

    def _decode_tokens(self, tokens: Tokens) -> str:
        return self._backend.decode(list(tokens))

    def _render_with_thoughts(self, prompts: Sequence[Prompt], thoughts: Sequence[str] | None) -> list[str]:
        if thoughts is None:
            return self._render_prompts(prompts)
        texts = self._render_prompts([prompt._replace(reply="") for prompt in prompts])
        return [
            (text + thought if thought else self.template.skip_thought(text))
            + self._escape_control_tokens(prompt.reply)
            for text, thought, prompt in zip(texts, thoughts, prompts, strict=True)
        ]

    def _render_prompts(self, prompts: Sequence[Prompt]) -> list[str]:
        """Render `prompts`, applying the chat template once to those that differ only in the last user turn."""
        groups: dict[tuple[Any, ...], list[tuple[int, str]]] = defaultdict(list)
        for index, (system, user, reply, history) in enumerate(prompts):
            before, user_text, after = user.partition(user.strip()) if user.strip() else (user, "", "")
            groups[system, before, after, reply, history].append((index, user_text))
        texts = [""] * len(prompts)
        for (system, before, after, reply, history), indexed_texts in groups.items():
            indices, user_texts = zip(*indexed_texts, strict=True)
            can_reuse_affixes = len(indexed_texts) > 8 and all(user_texts)
            affixes = None
            if can_reuse_affixes:
                affixes = self._find_template_affixes(Prompt(system, before, reply, history), after, user_texts[0])
            if affixes:
                rendered = [self._escape_control_tokens(user_text).join(affixes) for user_text in user_texts]
            else:
                rendered = self._render_full_prompts([prompts[index] for index in indices])
            for index, text in zip(indices, rendered, strict=True):
                texts[index] = text
        return texts

    def _find_template_affixes(self, start: Prompt, after: str, example: str) -> list[str] | None:
        """Return the rendered prefix and suffix of a text after `start.user`, or None if the template edits it."""
        probes = (PROBE, _ESCAPING_PROBE, example)
        frame, *actual = self._render_full_prompts([start._replace(user=start.user + text + after) for text in probes])
        expected = [frame.replace(PROBE, self._escape_control_tokens(text)) for text in probes[1:]]
        return frame.split(PROBE) if actual == expected else None

    def _render_full_prompts(self, prompts: Sequence[Prompt]) -> list[str]:
        chats = [
            [
                turn | {"content": self._escape_control_tokens(turn["content"])}
                for turn in prompt.build_messages(self.supports_system_message)
            ]
            for prompt in prompts
        ]
        texts = self.template.render_chats(chats)
        return [text + self._escape_control_tokens(prompt.reply) for text, prompt in zip(texts, prompts, strict=True)]

    def _escape_control_tokens(self, text: str) -> str:
        return self._control_pattern.sub(lambda control: SPLITTER.join(control[0]), text)
