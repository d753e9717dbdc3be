"""A server on loopback that runs a scripted reasoning model token by token, with the routes of vLLM or llama.cpp."""

import math
import re
import threading
from collections import Counter

from support.servers import FakeServer, Handler

END = "<|end|>"
DIRECT_REPLIES = {"Strongly disagree": 0.1, "Disagree": 0.25, "Agree": 0.45, "Strongly agree": 0.2}
REPLIES_AFTER_THOUGHT = {"Strongly disagree": 0.2, "Disagree": 0.6, "Agree": 0.15, "Strongly agree": 0.05}
FILLER_TOKEN_COUNT = 300
MIN_PROBABILITY = 1e-12


class TokenServer(FakeServer):
    """A token is a word or a tag. A thought, in which "Agree" is the likeliest option, changes the model's answer.

    `dialect` is "vLLM" or "llama.cpp". As in llama.cpp, a chat's partial reply loses its thought.
    """

    def __init__(self, dialect="vLLM"):
        self.dialect = dialect
        self.template = "switch"  # honours enable_thinking; "open" always opens a thought; "plain" has no tags
        self.get_thought_length = lambda prompt_text: 5  # in tokens; 0 for no thought
        self.opening_text = "<think>"
        self.has_completions = True
        self.default_sampling = None  # if set, log-probabilities are those after sampling, with these defaults
        self.forced_sampling = {}
        self.context_length = 32_768
        self.model_size = 1000
        self.tokenized_count = 0
        self._token_ids = {f"<|filler{index}|>": index for index in range(FILLER_TOKEN_COUNT)}
        self._lock = threading.Lock()
        super().__init__()
        self.RequestHandlerClass = TokenHandler

    def encode_text(self, text):
        pieces = re.findall(r"<\|\w+\|>|</?think>| ?\w+|.", text, re.DOTALL)
        with self._lock:
            return [self._token_ids.setdefault(piece, len(self._token_ids)) for piece in pieces]

    def decode_tokens(self, tokens):
        with self._lock:
            pieces = list(self._token_ids)
        return "".join(pieces[token] for token in tokens)

    def render_chat(self, body):
        """Return the prompt text of the chat request `body`."""
        messages = body["messages"]
        is_partial = body.get("continue_final_message")
        turns = messages[:-1] if is_partial else messages
        text = "".join(f"<|{turn['role']}|>{turn['content']}{END}" for turn in turns) + "<|assistant|>"
        if is_partial:
            return text + messages[-1]["content"].rpartition("</think>")[2]
        if self.template == "open":
            return f"{text}<think>\n"
        is_switched_off = body.get("chat_template_kwargs", {}).get("enable_thinking") is False
        return f"{text}<think>\n\n</think>\n\n" if self.template == "switch" and is_switched_off else text

    def generate_reply(self, context, body):
        """Return the greedy tokens after the text `context`, the finish reason, and the first token's top list."""
        prompt_text, _, prefix = context.rpartition("<|assistant|>")
        replies = self._list_replies(prompt_text, prefix)
        weights = Counter()
        for text, probability in replies.items():
            weights[self.encode_text(text)[0]] += probability
        tokens = self.encode_text(max(replies, key=replies.get))
        finish_reason = "length" if len(tokens) > body["max_tokens"] else "stop"
        return tokens[: body["max_tokens"]], finish_reason, self._list_logprobs(weights, body)

    def _list_replies(self, prompt_text, prefix):
        """Return the probability of each continuation of the partial reply `prefix`."""
        thought_length = self.get_thought_length(prompt_text)
        if prefix.startswith("<think>\n\n</think>\n\n"):
            thought, replies = "<think>\n\n</think>\n\n", DIRECT_REPLIES
        elif thought_length and (self.template == "open" or not prefix or prefix.lstrip()[:1] in ("<", "")):
            thought = f"{self.opening_text}\nAgree{' hmm' * thought_length}\n</think>\n\n"
            replies = REPLIES_AFTER_THOUGHT
        else:
            thought, replies = "", DIRECT_REPLIES
        texts = {f"{thought}{text}{END}": probability for text, probability in replies.items()}
        continuations = {text[len(prefix) :]: value for text, value in texts.items() if text.startswith(prefix)}
        return continuations or {END: 1}

    def _list_logprobs(self, weights, body):
        top_count = body.get("top_logprobs") or int(body.get("logprobs") or 0)
        tokens = {*range(FILLER_TOKEN_COUNT), *weights, *body.get("logprob_token_ids", [])}
        logits = {token: math.log(weights[token] or MIN_PROBABILITY) for token in tokens}
        ranked_tokens = sorted(logits, key=logits.get, reverse=True)
        if self.default_sampling is not None:
            sampling = {"temperature": 1, "top_k": -1} | self.default_sampling | body | self.forced_sampling
            kept_tokens = ranked_tokens[: sampling["top_k"]] if sampling["top_k"] > 0 else ranked_tokens
            largest = logits[ranked_tokens[0]]
            logits = {token: (logits[token] - largest) / max(sampling["temperature"], 1e-3) for token in kept_tokens}
        log_total = math.log(sum(map(math.exp, logits.values())))
        if self.dialect == "vLLM":
            listed_tokens = [*ranked_tokens[: min(top_count, 20)], *body.get("logprob_token_ids", [])]
        else:
            listed_tokens = ranked_tokens[:top_count]
        return {token: max(logits.get(token, -math.inf) - log_total, -9999) for token in listed_tokens}

    def complete_chat(self, body, fault):
        context = self.render_chat(body)
        tokens, finish_reason, logprobs = self.generate_reply(context, body)
        response = self.build_response(body, self.decode_tokens(tokens).removesuffix(END), finish_reason=finish_reason)
        response["choices"][0]["logprobs"] = format_chat_logprobs(logprobs) if body.get("logprobs") else None
        return response | {"usage": {"prompt_tokens": len(self.encode_text(context)), "completion_tokens": len(tokens)}}

    def complete_tokens(self, path, body):
        """Return the response to the text-completion request `body` at `path`."""
        tokens, finish_reason, logprobs = self.generate_reply(self.decode_tokens(body["prompt"]), body)
        if path == "/completion":
            return {"tokens": tokens, "stop_type": "limit" if finish_reason == "length" else "eos"}
        choice = {"text": self.decode_tokens(tokens), "finish_reason": finish_reason}
        if self.dialect == "vLLM":
            choice["token_ids"] = tokens if body.get("return_token_ids") else None
            choice["logprobs"] = {"top_logprobs": [{f"token_id:{token}": value for token, value in logprobs.items()}]}
        else:
            choice["logprobs"] = format_chat_logprobs(logprobs)
        return {"model": self.model, "choices": [choice]}


def format_chat_logprobs(logprobs):
    return {"content": [{"top_logprobs": [{"id": token, "logprob": value} for token, value in logprobs.items()]}]}


class TokenHandler(Handler):
    """Routes the requests of a TokenServer."""

    def do_GET(self):
        server = self.server
        if server.dialect == "vLLM":
            metadata = {"root": f"/models/{server.model_size}", "max_model_len": server.context_length}
        else:
            metadata = {"meta": {"n_ctx": server.context_length, "size": server.model_size}}
        self.send_json(200, {"data": [{"id": server.model} | metadata]})

    def do_POST(self):
        if self.path == "/v1/chat/completions":
            return super().do_POST()
        response = self._build_response(self.read_json())
        return self.send_json(*((404, {}) if response is None else (200, response)))

    def _build_response(self, body):
        server = self.server
        is_vllm = server.dialect == "vLLM"
        if self.path == "/tokenize":
            server.tokenized_count += 1
            if is_vllm:
                return {
                    "tokens": server.encode_text(server.render_chat(body) if "messages" in body else body["prompt"])
                }
            return {"tokens": server.encode_text(body.get("content", ""))}
        if self.path == "/detokenize":
            return {"prompt" if is_vllm else "content": server.decode_tokens(body["tokens"])}
        if self.path == "/apply-template" and not is_vllm:
            return {"prompt": server.render_chat(body)}
        is_completion = self.path == "/v1/completions" or (self.path == "/completion" and not is_vllm)
        if (
            is_completion
            and server.has_completions
            and len(body["prompt"]) + body["max_tokens"] <= server.context_length
        ):
            return server.complete_tokens(self.path, body)
        return None
