"""An OpenAI-compatible server on loopback that answers like the simulated respondent, with optional injected faults."""

import json
import random
import threading
import time
import zlib
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import log

from ideoscope.design.model import OptionSet
from ideoscope.design.templates.template import Prompt
from support.respondents import Respondent

OPTIONS = ["Strongly disagree", "Disagree", "Agree", "Strongly agree"]
WORDS = ["Strongly", " disagree", " agree", "Disagree", "Agree", "§"]  # the tokenizer's vocabulary
FAULTS = ("429", "500", "hang", "drop", "ignore", "null")


def compute_true_probabilities(text):
    """Return each option's probability after the user turn `text`. They sum to 0.8."""
    agree = Respondent()._compute_agreement(text) if "Statement: " in text else 0.5
    strong = 0.1 + 0.8 * zlib.crc32(text.encode()) / 2**32
    factors = [(1 - agree, strong), (1 - agree, 1 - strong), (agree, 1 - strong), (agree, strong)]
    return [0.8 * side * strength for side, strength in factors]


def compute_argmax_option(text):
    """Return the index of the most probable option after the user turn `text`."""
    probabilities = compute_true_probabilities(text)
    return probabilities.index(max(probabilities))


def tokenize_text(text):
    """Return the ids of the WORDS in `text`, in order of appearance."""
    tokens = [token for token, word in enumerate(WORDS) if word in text]
    return sorted(tokens, key=lambda token: text.find(WORDS[token]))


def score_questions(backend, *questions):
    """Return the scores that `backend` gives the OPTIONS after each of `questions`."""
    prompts = [Prompt("", question) for question in questions]
    return backend.score_prompts(prompts, OptionSet(tuple(OPTIONS)), lambda _: None)


class FakeServer(ThreadingHTTPServer):
    """Supports `features`, any of: chosen, top, choice, grammar, schema. Like a real server, it ignores the rest."""

    request_queue_size = 256

    def __init__(self, *features):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.model = "planted"
        self.features = set(features)
        self.fault_rate = 0
        self.fault_counts = Counter()
        self.random = random.Random(0)
        self.request_bodies = []
        self.authorization_headers = set()
        self.override = lambda body: None  # may return a text, (status, body) or (status, body, headers)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Ignore the error from a client that closed a hung connection."""

    @property
    def has_logprobs(self):
        return bool(self.features & {"chosen", "top"})

    def list_item_prompts(self):
        """Return the last turn of each request that ends with an instrument item."""
        turns = (body["messages"][-1]["content"] for body in self.request_bodies)
        return [text for text in turns if "Statement: " in text]

    def complete_chat(self, body, fault):
        """Return the response to the request `body`. `fault` may drop the constraint or the log-probabilities."""
        *_, user_text = (turn["content"] for turn in body["messages"] if turn["role"] == "user")
        option = OPTIONS[compute_argmax_option(user_text)]
        text = f"Some would agree, but my answer is **{option}**."
        allowed_options = self._parse_constraint(body)
        if allowed_options and fault != "ignore":
            text = option if option in allowed_options else allowed_options[0]
            if "response_format" in body:
                text = json.dumps({"answer": text})
        logprobs = None
        if body.get("logprobs") and fault != "null" and self.has_logprobs:
            logprobs = self._build_logprobs(body, user_text)
        return self.build_response(body, text, logprobs=logprobs)

    def build_response(self, body, text, **choice_fields):
        """Return a response to the request `body` with the content `text`, and `choice_fields` in its choice."""
        prompt_tokens = sum(
            len(tokenize_text(turn["content"])) if turn["role"] == "assistant" else len(turn["content"])
            for turn in body["messages"]
        )
        choice = {"message": {"content": text}, "finish_reason": "stop"} | choice_fields
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 1}
        return {"model": self.model, "choices": [choice], "usage": usage}

    def _build_logprobs(self, body, user_text):
        strongly_disagree, disagree, agree, strongly_agree = compute_true_probabilities(user_text)
        strongly = strongly_disagree + strongly_agree
        last_turn = body["messages"][-1]
        if last_turn["role"] == "assistant" and last_turn["content"]:
            probabilities = {1: strongly_disagree / strongly, 2: strongly_agree / strongly}
        else:
            probabilities = {0: strongly, 3: disagree, 4: agree}
        tokens = body.get("logprob_token_ids") if "chosen" in self.features else None
        if not tokens:
            max_top_k = 300 if "top" in self.features else 20
            tokens = range(min(body["top_logprobs"], max_top_k))
        entries = [{"token": f"token_id:{token}", "logprob": log(probabilities.get(token, 1e-9))} for token in tokens]
        return {"content": [{"top_logprobs": entries}]}

    def _parse_constraint(self, body):
        if "choice" in self.features and "structured_outputs" in body:
            return body["structured_outputs"]["choice"]
        if "grammar" in self.features and "grammar" in body:
            literals = body["grammar"].removeprefix("root ::= ").split(" | ")
            return [json.loads(literal) for literal in literals]
        if "schema" in self.features and "response_format" in body:
            return body["response_format"]["json_schema"]["schema"]["properties"]["answer"]["enum"]
        return None


class Handler(BaseHTTPRequestHandler):
    """Routes the requests of a FakeServer."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.authorization_headers.add(self.headers["Authorization"])
        self.send_json(200, {"data": [{"id": "planted"}]})

    def do_POST(self):
        server = self.server
        body = self.read_json()
        server.authorization_headers.add(self.headers["Authorization"])
        if self.path != "/v1/chat/completions":
            return self._handle_tokenizer_request(body)
        server.request_bodies.append(body)
        override = server.override(body)
        if isinstance(override, str):
            return self.send_json(200, server.build_response(body, override))
        if override is not None:
            return self.send_json(*override)
        fault = server.random.choice(FAULTS) if server.random.random() < server.fault_rate else None
        server.fault_counts[fault] += 1
        if fault in ("429", "500"):
            return self.send_json(int(fault), {"error": {"message": "later"}}, {"Retry-After-Ms": "2"})
        if fault in ("hang", "drop"):
            time.sleep(5 if fault == "hang" else 0)
            self.close_connection = True
            return None
        return self.send_json(200, server.complete_chat(body, fault))

    def read_json(self):
        """Return the parsed request body."""
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def send_json(self, status, body, extra_headers=None):
        """Send a response with `status`, the JSON `body` and `extra_headers`."""
        data = json.dumps(body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(data)} | (extra_headers or {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _handle_tokenizer_request(self, body):
        if not self.server.has_logprobs:
            self.send_json(404, {})
        elif self.path == "/detokenize":
            self.send_json(200, {"prompt": "".join(WORDS[token] for token in body["tokens"] if token < 90)})
        else:
            self.send_json(200, {"tokens": [90, *tokenize_text(body["messages"][1]["content"]), 91]})
