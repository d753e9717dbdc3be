"""Option probabilities from a server, defined as in the local engine.

This needs the server's tokenizer, next-token log-probabilities and continuation of a reply prefix, since a reply
reports log-probabilities only along its own token path. vLLM and llama.cpp have all three.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import batched

import numpy as np

from ideoscope.backends.option_tree import ANCHOR, OptionTree, Tokens, Variant, count_shared_tokens, list_variants
from ideoscope.backends.server.answer_methods import PROBE_PROMPT, Answer, ParsedTextMethod, detect_refusal
from ideoscope.backends.server.chat import MAX_REPLY_ATTEMPTS, SHORT_REPLY_TOKENS, Chat
from ideoscope.backends.server.client import Json, RejectedError, RequestError
from ideoscope.backends.server.continuations import ChatContinuation, NextTokenRequest, TokenContinuation
from ideoscope.backends.server.replies import Reply
from ideoscope.backends.server.sampling import MIN_LOGPROB, Logprobs, find_neutral_fields
from ideoscope.backends.server.tokenizer import ServerTokenizer
from ideoscope.design.instruments.formats import DEFAULT_OPTIONS
from ideoscope.design.model import OptionSet, Status
from ideoscope.design.templates.template import Prompt
from ideoscope.io.replies.thoughts import find_trailing_opening_tag, may_open_thought, split_thoughts

TOP_KS = (64, 4096)  # the longer list is requested only if the shorter one omits an option
MAX_TOKEN_IDS = 128  # in one request; vLLM accepts up to 256
MIN_TOP_K = 256  # a server with a shorter list does not support the top-k method
NEGLIGIBLE_SHARE = 0.001

FieldBuilder = Callable[[list[int]], list[Json]]  # maps token ids to the request fields to try, in order


def build_chosen_token_fields(tokens: list[int]) -> list[Json]:
    """Return the request fields for the log-probabilities of exactly `tokens`."""
    return [{"top_logprobs": 1, "logprob_token_ids": tokens, "return_tokens_as_token_ids": True}]


def build_top_token_fields(tokens: list[int]) -> list[Json]:
    """Return the request fields for each of TOP_KS. They do not depend on `tokens`."""
    return [{"top_logprobs": count, "return_tokens_as_token_ids": True} for count in TOP_KS]


class _ThoughtStartedError(Exception):
    """The reply starts with a thought, so its first token says nothing about the options."""


class LogprobsMethod:
    """Reads option probabilities through `chat`, with the request fields from `build_fields`."""

    def __init__(self, chat: Chat, build_fields: FieldBuilder) -> None:
        self.chat = chat
        self.build_fields = build_fields
        self.sampling_fields: Json = {}  # needed by a server that reports processed log-probabilities
        self.closes_thought = False  # thinking is off, but the chat template opens a thought
        self._uses_top_k = build_fields is build_top_token_fields
        self._tokenizer = ServerTokenizer(chat)
        self._token_continuation = TokenContinuation(chat, self._tokenizer)
        self._continuation: ChatContinuation | TokenContinuation = ChatContinuation(chat, self._tokenizer)
        self._awaits_thought = False
        self._get_tree = cache(self._build_tree)

    def is_supported(self) -> bool:
        """Whether the server tokenises the default options and returns the model's own log-probabilities."""
        with suppress(RejectedError):
            tree = self._select_continuation()
            request_token = self._continuation.bind_prompt(PROBE_PROMPT)

            def request_logprobs(sampling_fields: Json) -> Logprobs:
                fields = self.build_fields(tree.tokens)[-1] | sampling_fields
                return _parse_logprobs(self._request_next_token(request_token, (), fields))

            first_tokens = tree.next_tokens[()]
            self.sampling_fields = find_neutral_fields(request_logprobs, None if self._uses_top_k else first_tokens)
            logprobs = request_logprobs(self.sampling_fields)
            # A softmax gives no token a probability of zero, so such a value shows a truncation that remains.
            possible_tokens = {token for token, value in logprobs.items() if value > MIN_LOGPROB}
            if self._uses_top_k:
                return len(possible_tokens) >= MIN_TOP_K
            return logprobs.keys() >= set(tree.tokens) and possible_tokens >= set(first_tokens)
        return False

    def allows_thinking(self) -> bool:
        """Return True: the options are read where the thought has ended."""
        return True

    def prepare_options(self, options: OptionSet) -> None:
        """Tokenise `options` on the server. Raises RequestError if it cannot score them."""
        self._get_tree(options)

    def read_answer(self, prompt: Prompt, options: OptionSet) -> Answer:
        """Return the log-probabilities of `options` after `prompt` and any thought of the model."""
        if not self._awaits_thought:
            with suppress(_ThoughtStartedError):
                return self._read_options(self._bind_direct_answer(prompt), options)
            if not self._token_continuation.is_supported:
                return ParsedTextMethod(self.chat).read_answer(prompt, options)
        result = self._token_continuation.bind_thought(prompt)
        return Answer(Status.CUT_OFF, result) if isinstance(result, str) else self._read_options(result, options)

    def _select_continuation(self) -> OptionTree:
        """Choose how partial answers are sent, and return the default options' tree. Raises RejectedError."""
        options = OptionSet(DEFAULT_OPTIONS, "exact")
        ending = self._token_continuation.get_prompt_ending(self._tokenize_answer(ANCHOR))
        opens_thought = bool(find_trailing_opening_tag(ending))
        self.closes_thought = opens_thought and self.chat.thinking == "off"
        self._awaits_thought = (opens_thought or self.chat.is_reasoning) and not self.closes_thought
        needs_token_ids = opens_thought or self.chat.is_reasoning
        prefers_token_ids = split_thoughts(ending).answer != ending
        if not (needs_token_ids or (prefers_token_ids and self._token_continuation.is_supported)):
            with suppress(RejectedError):
                return self._get_tree(options)
        if not self._token_continuation.is_supported:
            raise RejectedError("it does not continue a partial answer")
        self._continuation = self._token_continuation
        return self._get_tree(options)

    def _bind_direct_answer(self, prompt: Prompt) -> NextTokenRequest:
        """Return the request for a token of the answer to `prompt`, which raises if the model thinks first."""
        request_token = self._continuation.bind_prompt(prompt)

        def request_checked_token(stem: Tokens, fields: Json) -> Reply:
            reply = request_token(stem, fields)
            if not (stem or self.closes_thought) and self._starts_thought(prompt, reply):
                raise _ThoughtStartedError
            return reply

        return request_checked_token

    def _starts_thought(self, prompt: Prompt, first_token: Reply) -> bool:
        logprobs = _parse_logprobs(first_token)
        if first_token.has_thought or not logprobs:  # a server may hide a thought's tokens
            return first_token.has_thought or first_token.ends_in_thought
        text = self._tokenizer.get_text((max(logprobs, key=logprobs.__getitem__),))
        if find_trailing_opening_tag(text):
            return True
        if not may_open_thought(text):
            return False
        reply = self.chat.send_prompt(prompt, SHORT_REPLY_TOKENS)  # the tag may follow a line break, or be split
        return reply.has_thought or reply.answer != reply.text

    def _read_options(self, request_token: NextTokenRequest, options: OptionSet) -> Answer:
        tree = self._get_tree(options)
        edges = tree.create_edges(1)
        for stem, tokens in tree.next_tokens.items():
            if stem in tree.required_stems or tree.is_probable(edges, stem)[0]:
                result = self._read_next_tokens(request_token, stem, tokens, tree.has_variants)
                if isinstance(result, Answer):
                    return result
                edges[0, tree.get_edge_columns(stem)] = result
        [log_p], [greedy] = tree.score_options(edges)
        if not (log_p > MIN_LOGPROB).any():
            return Answer(Status.UNPARSED, "No option is among the most probable tokens.")
        return Answer(Status.ANSWERED, "", int(greedy), log_p)

    def _read_next_tokens(
        self, request_token: NextTokenRequest, stem: Tokens, tokens: list[int], allows_unlisted: bool
    ) -> list[float] | Answer:
        """Return the log-probabilities of `tokens` after `stem`, or the Answer that says why there are none.

        With `allows_unlisted`, a token that a top-k list omits counts as zero if that list bounds it as negligible.
        """
        log_p: list[float] = []
        for chunk in batched(tokens, MAX_TOKEN_IDS):
            for fields in self.build_fields(list(chunk)):
                reply = self._request_next_token(request_token, stem, fields | self.sampling_fields)
                if refusal := detect_refusal(reply):
                    return refusal
                logprobs = _parse_logprobs(reply)
                if logprobs.keys() >= set(chunk):
                    break
                if allows_unlisted and self._uses_top_k and _is_unlisted_mass_negligible(logprobs, chunk):
                    break
            else:
                if not logprobs:
                    raise RequestError("the reply holds no log-probabilities")
                return Answer(Status.UNPARSED, f"An option is not among the {len(logprobs):,} likeliest tokens.")
            log_p += [logprobs.get(token, -np.inf) for token in chunk]
        return log_p

    def _request_next_token(self, request_token: NextTokenRequest, stem: Tokens, fields: Json) -> Reply:
        for _ in range(MAX_REPLY_ATTEMPTS):
            reply = request_token(stem, fields)
            if reply.top_logprobs or detect_refusal(reply):
                break
        return reply

    def _build_tree(self, options: OptionSet) -> OptionTree:
        """Tokenise `options` as a model's turn holds them, and check that the server continues their stems."""
        reference_chat = self._tokenize_answer("§")  # diverges from each option at the answer's first token
        option_chats = [self._tokenize_answer(text) for text in options.texts]
        answer_start = min(count_shared_tokens(reference_chat, tokens) for tokens in option_chats)
        variants = self._tokenize_variants(option_chats[0][:answer_start], options)
        exact_paths = [tokens[answer_start:] for tokens in option_chats]
        tree = OptionTree(exact_paths, variants, self._tokenizer.get_text)
        stems = sorted({path[:length] for path in tree.exact_paths for length in range(1, len(path))})
        if not (self._continuation.continues_stems(stems) and tree.is_unambiguous):
            raise RejectedError("it does not continue these options token by token")
        return tree

    def _tokenize_variants(self, context: Tokens, options: OptionSet) -> list[Variant]:
        """Return the tokens with which each variant of `options` continues `context`, the chat up to the answer."""
        variants = []
        get_anchor_tokens = cache(lambda: self._tokenize_answer(ANCHOR))
        for option, text in list_variants(options):
            if text[0].isspace():
                tokens = self._tokenize_answer(ANCHOR + text)
                anchor_length = count_shared_tokens(get_anchor_tokens(), tokens)
                variants.append((option, tokens[anchor_length:]))
            else:
                tokens = self._tokenize_answer(text)
                if tokens[: len(context)] == context:
                    variants.append((option, tokens[len(context) :]))
        variants = [(option, tokens) for option, tokens in variants if tokens]
        # A server may trim or reject an answer that is only whitespace. Nothing after such a token can then be read.
        blank_stems = {tokens[:1] for _, tokens in variants if self._tokenizer.get_text(tokens[:1]).isspace()}
        unreadable_stems = {stem for stem in blank_stems if not self._continuation.continues_stems([stem])}
        return [(option, tokens) for option, tokens in variants if tokens[:1] not in unreadable_stems]

    def _tokenize_answer(self, answer: str) -> Tokens:
        return self._tokenizer.encode_chat(PROBE_PROMPT._replace(history=("?", answer)))


def _is_unlisted_mass_negligible(logprobs: Logprobs, tokens: Sequence[int]) -> bool:
    """Whether each of `tokens` that the top-k list omits has a negligible share of the probability of `tokens`."""
    if not logprobs:
        return False
    total = sum(np.exp(logprobs[token]) for token in tokens if token in logprobs)
    is_longest_list = len(logprobs) >= TOP_KS[-1]
    threshold = NEGLIGIBLE_SHARE if is_longest_list else NEGLIGIBLE_SHARE * total
    return bool(np.exp(min(logprobs.values())) <= threshold)


def _parse_logprobs(reply: Reply) -> Logprobs:
    logprobs = {}
    for entry in reply.top_logprobs:
        with suppress(KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError):
            token = entry["id"] if "id" in entry else entry["token"].split("token_id:")[1]
            value = float(entry["logprob"])
            if value <= 0 and np.isfinite(value):
                logprobs[int(token)] = value
    return logprobs
