"""Formatting a request and estimating its size without sending it."""

from ideoscope.design.templates.template import Prompt

REPLY_TOKENS = 8  # an option, wrapped in JSON
BYTES_PER_TOKEN = 4
TURN_OVERHEAD_TOKENS = 5  # the chat template's tokens


def format_chat(messages: list[dict[str, str]]) -> str:
    """Return `messages` as text, each under its role."""
    return "\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)


def estimate_tokens(prompt: Prompt) -> int:
    """Estimate the token count of `prompt` from its size in bytes."""
    byte_counts = [len(message["content"].encode()) for message in prompt.build_messages()]
    return sum(TURN_OVERHEAD_TOKENS + byte_count // BYTES_PER_TOKEN for byte_count in byte_counts)
