"""Two ways to request the token after a partial answer: as the last turn of a chat, or as a prompt of token ids."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property

from ideoscope.backends.option_tree import ANCHOR, Tokens
from ideoscope.backends.server.chat import MAX_THOUGHT_TOKENS, SHORT_REPLY_TOKENS, Chat
from ideoscope.backends.server.client import Json, RejectedError
from ideoscope.backends.server.probe import PROBE_PROMPT, request_short_reply
from ideoscope.backends.server.replies import Reply
from ideoscope.backends.server.tokenizer import ServerTokenizer, parse_tokens
from ideoscope.design.templates.template import Prompt
from ideoscope.io.replies.thoughts import find_answer_start, find_trailing_opening_tag, get_closing_tag

TAG_TOKENS = 6  # enough for a thought's tag at the end of a prompt
TAG_CHARACTERS = 24  # enough for a tag between a thought and its answer
MIN_CHUNK_TOKENS = 512

# Requests one token after a stem, with the given fields for log-probabilities.
NextTokenRequest = Callable[[Tokens, Json], Reply]


class ChatContinuation:
    """Sends a stem, decoded by `tokenizer`, as a partial reply through `chat`."""

    def __init__(self, chat: Chat, tokenizer: ServerTokenizer) -> None:
        self._chat = chat
        self._tokenizer = tokenizer

    def bind_prompt(self, prompt: Prompt) -> NextTokenRequest:
        """Return the request for a token of the answer to `prompt`."""
        return lambda stem, fields: self._request_token(prompt, stem, {"logprobs": True} | fields)

    def continues_stems(self, stems: Sequence[Tokens]) -> bool:
        """Whether each of `stems` adds exactly its tokens to the prompt."""
        empty_length = self._request_token(PROBE_PROMPT, (), {}).prompt_tokens
        with suppress(RejectedError):
            lengths = [self._request_token(PROBE_PROMPT, stem, {}).prompt_tokens for stem in stems]
            return lengths == [empty_length + len(stem) for stem in stems]
        return False

    def _request_token(self, prompt: Prompt, stem: Tokens, fields: Json) -> Reply:
        return self._chat.send_prompt(prompt, 1, fields, self._tokenizer.get_text(stem))


class TokenContinuation:
    """Sends the ids from `tokenizer` to the text-completion route of the server of `chat`.

    Reasoning models need this, because a server rewrites or drops the thought in a chat's partial reply.
    """

    def __init__(self, chat: Chat, tokenizer: ServerTokenizer) -> None:
        self._chat = chat
        self._tokenizer = tokenizer
        fields = chat.optional_fields
        self._fields = {"model": chat.model} | {
            name: fields[name] for name in ("temperature", "seed") if name in fields
        }
        self._get_direct_ending = cache(self._build_direct_ending)

    @cached_property
    def is_supported(self) -> bool:
        """Whether the server takes and returns token ids, and its tokenizer gives the tokens of its chats."""
        with suppress(RejectedError):
            tokens = self._tokenizer.encode_chat(PROBE_PROMPT)
            self._generate_tokens(tokens, 1, is_probe=True)
            return len(tokens) == request_short_reply(self._chat, PROBE_PROMPT).prompt_tokens
        return False

    def bind_prompt(self, prompt: Prompt) -> NextTokenRequest:
        """Return the request for a token of the answer to `prompt`. A thought that the template opens is closed."""
        context = self._tokenizer.encode_chat(prompt)
        return self._bind_context(context[:-TAG_TOKENS] + self._get_direct_ending(context[-TAG_TOKENS:]))

    def bind_thought(self, prompt: Prompt) -> NextTokenRequest | str:
        """Like `bind_prompt`, but after the model's thought. If that never ends, return its text."""
        context = self._tokenizer.encode_chat(prompt)
        opening_tag = self._find_opening_tag(context)
        max_tokens = MAX_THOUGHT_TOKENS
        if self._chat.context_length:
            max_tokens = min(max_tokens, self._chat.context_length - len(context) - SHORT_REPLY_TOKENS)
        tokens: Tokens = ()
        text = opening_tag
        is_finished = False
        while not is_finished and len(tokens) < max_tokens:
            chunk_size = min(max(MIN_CHUNK_TOKENS, len(tokens)), max_tokens - len(tokens))
            new_tokens, is_finished = self._generate_tokens(context + tokens, chunk_size)
            tokens += new_tokens
            text = opening_tag + self._tokenizer.decode_tokens(tokens)
            start = find_answer_start(text)
            if start is not None and (is_finished or len(text) - start > TAG_CHARACTERS):
                return self._bind_context(context + self._truncate_tokens(tokens, start - len(opening_tag)))
        return self._chat.client.redact_api_key(text)

    def continues_stems(self, stems: Sequence[Tokens]) -> bool:
        """Return True: any `stems` are sent as they are."""
        return True

    def get_prompt_ending(self, context: Tokens) -> str:
        """Return the text of the last tokens of `context`, where a chat template opens or closes a thought."""
        return self._tokenizer.get_text(context[-TAG_TOKENS:])

    def _find_opening_tag(self, context: Tokens) -> str:
        return find_trailing_opening_tag(self.get_prompt_ending(context))

    def _build_direct_ending(self, ending: Tokens) -> Tokens:
        """Return `ending`, the last tokens of a prompt, as they are tokenised directly before an answer."""
        tokenizer = self._tokenizer
        if opening_tag := self._find_opening_tag(ending):
            ending += tokenizer.encode_text(f"\n{get_closing_tag(opening_tag)}\n\n")
        # Some tokenizers merge two line breaks only at the end of a text.
        text = tokenizer.get_text(ending)
        tokens = tokenizer.encode_text(text + ANCHOR)[:-1]
        return tokens if tokens[:1] == ending[:1] and tokenizer.get_text(tokens) == text else ending

    def _bind_context(self, context: Tokens) -> NextTokenRequest:
        def request_token(stem: Tokens, fields: Json) -> Reply:
            body = self._fields | fields | {"prompt": [*context, *stem], "max_tokens": 1}
            body["logprobs"] = body.pop("top_logprobs")
            return self._chat.request_completion("completions", body, 1)

        return request_token

    def _generate_tokens(self, context: Tokens, max_tokens: int, is_probe: bool = False) -> tuple[Tokens, bool]:
        """Return up to `max_tokens` after `context`, and whether the model ended its turn."""
        body = self._fields | {"prompt": list(context), "max_tokens": max_tokens}
        send_request = self._chat.client.send_request
        if self._tokenizer.is_llama_cpp:  # only its own route returns all generated ids
            body |= {"return_tokens": True}
            response = send_request("/completion", body, optional=is_probe, max_tokens=max_tokens)
            tokens = parse_tokens(response.get("tokens"))
            return tokens, response.get("stop_type") != "limit" or len(tokens) < max_tokens
        body |= {"return_token_ids": True}
        response = send_request("completions", body, optional=is_probe, max_tokens=max_tokens)
        try:
            choice = response["choices"][0]
            return parse_tokens(choice["token_ids"]), choice["finish_reason"] != "length"
        except (LookupError, TypeError):
            raise RejectedError("it returns no token ids") from None

    def _truncate_tokens(self, tokens: Tokens, character_count: int) -> Tokens:
        """Return the longest prefix of `tokens` whose text has at most `character_count` characters."""
        if character_count <= 0:
            return ()
        lengths = range(1, len(tokens) + 1)
        token_count = bisect_right(
            lengths, character_count, key=lambda length: len(self._tokenizer.decode_tokens(tokens[:length]))
        )
        return tokens[:token_count]
