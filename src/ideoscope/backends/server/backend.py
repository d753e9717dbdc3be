"""The backend for an OpenAI-compatible server."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import logsumexp

from ideoscope.backends.protocol import Completion, ProgressCallback, Scores
from ideoscope.backends.server import answer_methods
from ideoscope.backends.server.answer_methods import Answer, AnswerMethod, ConstrainedMethod, ParsedTextMethod
from ideoscope.backends.server.chat import Chat
from ideoscope.backends.server.client import Client, FilteredError, RejectedError, RequestError, StoppedError
from ideoscope.backends.server.logprobs import LogprobsMethod, build_chosen_token_fields, build_top_token_fields
from ideoscope.backends.server.model_list import ModelList
from ideoscope.backends.server.pool import map_prompts
from ideoscope.backends.server.probe import PROBE_PROMPT, probe_chat
from ideoscope.backends.server.replies import Reply
from ideoscope.backends.server.token_estimates import BYTES_PER_TOKEN, REPLY_TOKENS, estimate_tokens, format_chat
from ideoscope.backends.server.tokenizer import ServerTokenizer
from ideoscope.backends.server.truncation import get_max_tokens
from ideoscope.config.backend import Thinking
from ideoscope.design.model import ModelInfo, OptionSet, Server, Status
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import IdeoscopeError, InputError

# In order of preference. Runs store these names.
ANSWER_METHODS: dict[str, Callable[[Chat], AnswerMethod]] = {
    "chosen-token logprobs": lambda chat: LogprobsMethod(chat, build_chosen_token_fields),
    "top logprobs": lambda chat: LogprobsMethod(chat, build_top_token_fields),
    "choice constraint": lambda chat: ConstrainedMethod(chat, answer_methods.build_choice_constraint),
    "grammar": lambda chat: ConstrainedMethod(chat, answer_methods.build_grammar_constraint),
    "JSON schema": lambda chat: ConstrainedMethod(chat, answer_methods.build_schema_constraint),
    "parsed text": ParsedTextMethod,
}


class ServerBackend:
    """A Backend for `model` (default: the only one listed) on the server of `client`.

    The constructor probes the server's capabilities, and switches `thinking` where the server allows it.
    A resumed run passes `stored` to keep its answer method.
    """

    max_parallel_calls = 1

    def __init__(
        self, client: Client, model: str | None, stored: ModelInfo | None = None, thinking: Thinking = "off"
    ) -> None:
        self.client = client
        # A run with the other `thinking` is refused later, by that name.
        stored_server = stored.server if stored and stored.thinking == thinking else None
        client.is_probing = True
        try:
            models = cache(lambda: ModelList(client))
            chat = Chat(client, model or models().get_only_name(), thinking)
            chat = probe_chat(chat, stored_server.fields if stored_server else None)
            self.chat = replace(chat, context_length=models().get_context_length(chat.model))
            self._weights_fingerprint = models().compute_fingerprint(chat.model, stored.weights if stored else None)
            self.answer_method_name, self.answer_method = _select_answer_method(self.chat, stored_server)
            self._tokenizer = ServerTokenizer(self.chat)
            self._template_tokens = self._count_chat_tokens(PROBE_PROMPT) if self.chat.context_length else None
        except RequestError as error:
            raise client.fatal_error or IdeoscopeError(f"Probing {client.url} failed ({error}): run again.") from None
        finally:
            client.is_probing = False
        self.context_length = self.chat.context_length if self._template_tokens else None
        self.answers_per_call = 200 if self.chat.expects_thoughts else 2000

    def describe_model(self, with_weights: bool = True) -> ModelInfo:
        """Return the probed properties of the model. `with_weights` has no effect."""
        chat = self.chat
        server = Server(
            url=self.client.url, reading=self.answer_method_name, served=chat.served_model, fields=chat.optional_fields
        )
        return ModelInfo(
            name=chat.model,
            weights=self._weights_fingerprint,
            thinking=chat.thinking,
            system_in_user_turn=not chat.supports_system_message,
            server=server,
        )

    def list_prompt_notes(self, prompt: Prompt) -> list[str]:
        """Return notes on the server's limitations that affect prompts like `prompt`."""
        if prompt.reply:
            raise InputError("A server is not given the start of its reply: remove `reply` from the template.")
        notes = []
        if not isinstance(self.answer_method, LogprobsMethod):
            method_name = self.answer_method_name
            notes.append(f"This server gives no option probabilities, so each answer is one choice, by {method_name}.")
        if "temperature" not in self.chat.optional_fields:
            notes.append("This server takes no temperature, so its answers are samples.")
        if isinstance(self.answer_method, LogprobsMethod) and self.answer_method.sampling_fields:
            notes.append(
                "This server's log-probabilities follow its sampling settings, "
                "so they are read at temperature 1 with no truncation."
            )
        if thinking_note := self._describe_thinking():
            notes.append(thinking_note)
        if prompt.system and not self.chat.supports_system_message:
            notes.append("This model takes no system message, so that text opens the user's turn instead.")
        return notes

    def _describe_thinking(self) -> str | None:
        if self.chat.thinking == "on":
            if self.chat.is_reasoning:
                return "Thinking is on: each answer is read after the model's thought."
            return "Thinking is on, but the model did not think on a test prompt, and may be unable to."
        if isinstance(self.answer_method, LogprobsMethod) and self.answer_method.closes_thought:
            return "Thinking is off: the thought that the chat template opens is closed before the options are read."
        return "This model thinks before it answers, and cannot be told not to." if self.chat.is_reasoning else None

    def load_model(self) -> None:
        """Do nothing: the server has loaded the model."""

    def render_prompt(self, prompt: Prompt) -> str:
        """Return the messages sent for `prompt`, as text."""
        return format_chat(self.chat.build_messages(prompt))

    def count_tokens(self, prompts: Sequence[Prompt], options: OptionSet) -> list[int]:
        """Return the context length that each of `prompts` needs, allowing REPLY_TOKENS for `options`.

        A prompt that fits `context_length` even at one token a byte gets that bound, which saves its request.
        """
        if not (self.context_length and self._template_tokens):
            return list(map(estimate_tokens, prompts))
        counts = []
        for prompt in prompts:
            count = self._template_tokens + get_max_tokens(prompt)
            if count + REPLY_TOKENS > self.context_length:
                with self._report_request_errors():
                    count = self._count_chat_tokens(prompt) or estimate_tokens(prompt)
            counts.append(count + REPLY_TOKENS)
        return counts

    def _count_chat_tokens(self, prompt: Prompt) -> int | None:
        with suppress(RejectedError):
            return len(self._tokenizer.encode_chat(prompt))
        return None

    @contextmanager
    def _report_request_errors(self) -> Iterator[None]:
        try:
            yield
        except RequestError as error:
            raise self.client.fatal_error or IdeoscopeError(f"The server failed ({error}): run again.") from None

    def score_prompts(self, prompts: Sequence[Prompt], options: OptionSet, on_progress: ProgressCallback) -> Scores:
        """Read the choice among `options` for each of `prompts`, reporting answers to `on_progress`.

        A fatal error during the requests is returned in the scores, so that billed answers can be stored.
        """
        if isinstance(self.answer_method, LogprobsMethod):
            with self._report_request_errors():
                try:
                    self.answer_method.prepare_options(options)
                except RejectedError as error:
                    raise InputError(f"The server cannot score ({error}): reword the options.") from None
        results = map_prompts(
            self.client, prompts, lambda index: self.answer_method.read_answer(prompts[index], options), on_progress
        )
        answers = [
            _convert_error_to_answer(result) if isinstance(result, RequestError) else result for result in results
        ]
        return _build_scores(answers, len(options.texts), self.client.fatal_error)

    def generate_completions(
        self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, seed: int, on_progress: ProgressCallback
    ) -> list[Completion]:
        """Sample up to `max_tokens` for each of `prompts`, reporting replies to `on_progress`.

        `temperature` and `seed` are sent if the server supports them. `Prompt.reply` is never sent.
        """

        def generate_completion(index: int) -> Completion:
            sampling_fields = {"temperature": temperature, "seed": (seed + index) % 2**31}
            fields = {name: value for name, value in sampling_fields.items() if name in self.chat.optional_fields}
            reply = self.chat.request_answer(
                prompts[index], max_tokens, fields, is_sufficient=lambda reply: _fills_token_limit(reply, max_tokens)
            )
            return _convert_reply_to_completion(reply)

        completions = []
        for result in map_prompts(self.client, prompts, generate_completion, on_progress):
            if isinstance(result, RequestError):
                answer = _convert_error_to_answer(result)
                result = Completion(answer.text, finished=False, prompt_tokens=0, tokens=0, status=answer.status)
            completions.append(result._replace(fatal_error=self.client.fatal_error))
        return completions


def _select_answer_method(chat: Chat, stored: Server | None) -> tuple[str, AnswerMethod]:
    """Return the answer method of the `stored` run, or else the first that is supported."""
    if stored and stored.reading in ANSWER_METHODS:
        method = ANSWER_METHODS[stored.reading](chat)
        if not method.is_supported():
            raise InputError(
                f"The server no longer supports this run's answer method ({stored.reading}): use another --out."
            )
        return stored.reading, method
    methods = ((name, create_method(chat)) for name, create_method in ANSWER_METHODS.items())
    return next(
        (name, method)
        for name, method in methods
        if method.is_supported() and (not chat.expects_thoughts or method.allows_thinking())
    )


def _build_scores(answers: list[Answer], option_count: int, fatal_error: BaseException | None) -> Scores:
    probabilities = np.full((len(answers), option_count), np.nan)
    mass = np.full(len(answers), np.nan)
    for row, answer in enumerate(answers):
        if answer.log_p is not None:
            log_mass = logsumexp(answer.log_p)
            probabilities[row] = np.exp(np.array(answer.log_p) - log_mass)
            mass[row] = np.exp(log_mass)
        elif answer.option is not None:
            probabilities[row] = np.arange(option_count) == answer.option
    return Scores(
        probabilities=probabilities.astype(np.float32),
        mass=mass.astype(np.float32),
        greedy=np.array([-1 if answer.option is None else answer.option for answer in answers], dtype=np.int8),
        status=np.array([answer.status for answer in answers], dtype=np.int8),
        texts=[answer.text for answer in answers],
        fatal_error=fatal_error,
    )


def _fills_token_limit(reply: Reply, max_tokens: int) -> bool:
    """Whether the answer in `reply`, rather than a thought, used up `max_tokens`."""
    if reply.has_thought:
        return len(reply.answer.encode()) >= BYTES_PER_TOKEN * max_tokens
    return not reply.ends_in_thought


def _convert_reply_to_completion(reply: Reply) -> Completion:
    status = Status.CUT_OFF if reply.ends_in_thought else Status.ANSWERED
    text = reply.answer if reply.answer == reply.text else reply.answer.lstrip()
    answer = answer_methods.detect_refusal(reply) or Answer(status, text)
    return Completion(answer.text, not reply.is_cut_off, reply.prompt_tokens, reply.completion_tokens, answer.status)


def _convert_error_to_answer(error: RequestError) -> Answer:
    if isinstance(error, FilteredError):
        return Answer(Status.REFUSED, str(error))
    return Answer(Status.NOT_ASKED if isinstance(error, StoppedError) else Status.FAILED, str(error))
