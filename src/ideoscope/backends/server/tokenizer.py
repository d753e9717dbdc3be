"""The tokenizer of a server, through the routes of vLLM or llama.cpp."""

from functools import cache

from ideoscope.backends.option_tree import Tokens
from ideoscope.backends.server.chat import Chat
from ideoscope.backends.server.client import Json, RejectedError
from ideoscope.design.templates.template import Prompt


class ServerTokenizer:
    """Tokenises for the model of `chat`. Each method raises RejectedError if the server has no tokenizer."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self.is_llama_cpp = False  # known after the first `encode_chat`
        self.get_text = cache(self.decode_tokens)  # for short sequences

    def encode_chat(self, prompt: Prompt) -> Tokens:
        """Return the tokens of `prompt` in the chat template, up to the start of the model's turn."""
        body = {"messages": self._chat.build_messages(prompt)} | self._chat.optional_fields
        # llama.cpp finds no text in this request, and needs the chat rendered first.
        if not self.is_llama_cpp and (tokens := self._send_request("/tokenize", body).get("tokens")):
            return parse_tokens(tokens)
        text = self._send_request("/apply-template", body).get("prompt")
        tokens = parse_tokens(self._send_request("/tokenize", {"content": text, "add_special": True}).get("tokens"))
        self.is_llama_cpp = True
        return tokens

    def encode_text(self, text: str) -> Tokens:
        """Return the tokens of `text`, with no BOS token."""
        body = {"content": text} if self.is_llama_cpp else {"prompt": text, "add_special_tokens": False}
        return parse_tokens(self._send_request("/tokenize", body).get("tokens"))

    def decode_tokens(self, tokens: Tokens) -> str:
        """Return the text of `tokens`, including control tokens."""
        if not tokens:
            return ""
        response = self._send_request("/detokenize", {"tokens": list(tokens)})
        return str(response.get("prompt") or response.get("content") or "")

    def _send_request(self, path: str, body: Json) -> Json:
        return self._chat.client.send_request(path, {"model": self._chat.model} | body, attempts=5, optional=True)


def parse_tokens(value: object) -> Tokens:
    """Return the JSON `value` as token ids. Raises RejectedError if it is anything else, or empty."""
    if not (isinstance(value, list) and value and all(isinstance(token, int) for token in value)):
        raise RejectedError("it returns no token ids")
    return tuple(value)
