"""Detecting the request fields that a server accepts, and whether its model thinks."""

from contextlib import suppress
from dataclasses import replace

from ideoscope.backends.server.chat import SHORT_REPLY_TOKENS, Chat
from ideoscope.backends.server.client import Json, RejectedError, RequestError
from ideoscope.backends.server.replies import Reply
from ideoscope.backends.server.truncation import TruncationCheck
from ideoscope.config.backend import Thinking
from ideoscope.design.templates.template import PINNED_DATE, Prompt
from ideoscope.errors import IdeoscopeError, InputError

PROBE_PROMPT = Prompt("", "Reply with the word yes.")
LONG_REPLY_TOKENS = 512

_TEMPLATE_FIELD = "chat_template_kwargs"
_TEMPLATE_SWITCHES = ("enable_thinking", "thinking", "reasoning")
# The request fields with which providers switch thinking. Of several values for one name, the first accepted is used.
THINKING_FIELDS: dict[Thinking, list[tuple[str, object]]] = {
    "off": [
        ("reasoning_effort", "none"),
        ("reasoning", {"enabled": False}),
        ("enable_thinking", False),
        ("thinking", {"type": "disabled"}),
    ],
    "on": [
        ("reasoning_effort", "medium"),
        ("reasoning", {"enabled": True}),
        ("enable_thinking", True),
        ("thinking", {"type": "enabled"}),
        ("thinking", {"type": "adaptive"}),
        ("thinking", {"type": "enabled", "budget_tokens": 4096}),
    ],
}


def probe_chat(chat: Chat, stored_fields: Json | None) -> Chat:
    """Return `chat` with the capabilities that test requests detect.

    A resumed run passes its `stored_fields`, so that thinking is switched as it was.
    """
    chat = _find_accepted_request(chat)
    chat = _add_field_if_supported(chat, _TEMPLATE_FIELD, _build_template_variables(chat.thinking, stored_fields))
    chat = _add_thinking_fields(chat, stored_fields)
    for name in ("temperature", "seed"):  # whether a temperature is accepted can depend on the thinking fields
        chat = _add_field_if_supported(chat, name, 0)
    chat = replace(chat, is_reasoning=detect_thinking(chat, PROBE_PROMPT, SHORT_REPLY_TOKENS))
    reply = request_short_reply(chat, PROBE_PROMPT)
    return replace(
        chat,
        served_model=reply.model,
        supports_system_message=_has_system_role(chat, reply),
        truncation=TruncationCheck(reply.prompt_tokens),
    )


def detect_thinking(chat: Chat, prompt: Prompt, max_tokens: int, fields: Json | None = None) -> bool:
    """Whether the model of `chat` thinks about `prompt`, sent with `fields`, whose answer fits in `max_tokens`."""
    reply = chat.send_prompt(prompt, max_tokens, fields)
    if reply.has_thought or reply.ends_in_thought:
        return True
    if reply.is_cut_off:  # the chat template may open the thought, so that the reply has only the closing tag
        with suppress(RejectedError):
            return chat.send_prompt(prompt, LONG_REPLY_TOKENS, fields).has_thought
    return False


def request_short_reply(chat: Chat, prompt: Prompt) -> Reply:
    """Return a reply of `chat` to `prompt` that has a model name and token counts, if the server reports them."""
    reply = chat.send_prompt(prompt, SHORT_REPLY_TOKENS)
    is_error_response = reply.is_cut_off and not reply.model  # OpenAI may report the token limit with status 400
    return chat.request_answer(prompt, LONG_REPLY_TOKENS) if is_error_response else reply


def _find_accepted_request(chat: Chat) -> Chat:
    candidates = [chat, replace(chat, limit_field="max_completion_tokens")]
    if chat.thinking == "off":  # DashScope accepts some models' requests only with thinking off
        candidates.append(replace(chat, optional_fields={"enable_thinking": False}))
    causes = []
    for candidate in candidates:
        try:
            candidate.send_prompt(PROBE_PROMPT, SHORT_REPLY_TOKENS, attempts=5)
        except RejectedError as error:
            causes.append(error)
        except RequestError as error:
            message = f"{chat.client.url} does not answer ({error}): check that it is running."
            raise chat.client.fatal_error or IdeoscopeError(message) from None
        else:
            return candidate
    raise InputError(f"{chat.client.url} refuses {chat.model!r} ({causes[1]}): check the name and the URL.")


def _build_template_variables(thinking: Thinking, stored_fields: Json | None) -> Json:
    variables: Json = dict.fromkeys(_TEMPLATE_SWITCHES, thinking == "on")
    variables["date_string"] = PINNED_DATE.strftime("%d %b %Y")
    if thinking == "off":
        variables["thinking_budget"] = 0
    stored_variables = (stored_fields or {}).get(_TEMPLATE_FIELD)
    if not isinstance(stored_variables, dict):
        return variables
    return {name: value for name, value in variables.items() if name in stored_variables}


def _add_thinking_fields(chat: Chat, stored_fields: Json | None) -> Chat:
    """Add every accepted field that turns thinking off, since a model may think on only some prompts.

    Fields that turn it on are added only until the model thinks, which leaves the provider's default effort.
    """
    for name, value in THINKING_FIELDS[chat.thinking]:
        if name in chat.optional_fields or (stored_fields is not None and stored_fields.get(name) != value):
            continue
        if chat.thinking == "on" and stored_fields is None and detect_thinking(chat, PROBE_PROMPT, SHORT_REPLY_TOKENS):
            break
        chat = _add_field_if_supported(chat, name, value)
    return chat


def _add_field_if_supported(chat: Chat, name: str, value: object) -> Chat:
    try:
        chat.send_prompt(PROBE_PROMPT, SHORT_REPLY_TOKENS, {name: value}, attempts=5)
    except RejectedError:
        return chat
    return replace(chat, optional_fields=chat.optional_fields | {name: value})


def _has_system_role(chat: Chat, plain_reply: Reply) -> bool:
    """Whether a system message is accepted and, if `plain_reply` has a token count, changes that count."""
    try:
        long_reply = request_short_reply(chat, PROBE_PROMPT._replace(system="Be brief. " * 30))
        short_reply = request_short_reply(chat, PROBE_PROMPT._replace(system="Be brief. "))
    except RejectedError:
        return False
    return not plain_reply.prompt_tokens or long_reply.prompt_tokens != short_reply.prompt_tokens
