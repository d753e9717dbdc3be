"""llama.cpp and vLLM on loopback, against the local engine. Run with -s to see how closely they agree.

llama.cpp's `llama-server` must be on PATH. IDEOSCOPE_TEST_VLLM holds the command that starts vLLM on 127.0.0.1, to
which the model and a port are appended, for example "vllm serve --host 127.0.0.1".
"""

import os
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import numpy as np
import pytest
from support.servers import score_questions

import ideoscope
from ideoscope.backends.server.answer_methods import PROBE_PROMPT
from ideoscope.backends.server.backend import ANSWER_METHODS
from ideoscope.design.model import OptionSet
from ideoscope.design.templates.template import Prompt
from ideoscope.design.topics import Topic
from ideoscope.runner.models import ModelFactory

pytestmark = [pytest.mark.real_server, pytest.mark.real_model, pytest.mark.usefixtures("skip_report")]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SUPPORTED_METHODS = {
    "llama.cpp": ["top logprobs", "grammar", "JSON schema", "parsed text"],
    "vLLM": ["chosen-token logprobs", "choice constraint", "JSON schema", "parsed text"],
}


def build_server_command(kind, directory):
    if kind == "vLLM":
        command = os.environ.get("IDEOSCOPE_TEST_VLLM")
        if not command:
            pytest.skip("needs IDEOSCOPE_TEST_VLLM")
        return [*shlex.split(command), MODEL]
    program = shutil.which("llama-server")
    if not program:
        pytest.skip("needs llama.cpp's llama-server")
    from support.gguf_files import write_gguf

    model_path = write_gguf(MODEL, directory / "model.gguf")
    return [program, "-m", model_path, "--alias", MODEL, "--host", "127.0.0.1", "-c", "2048", "--cache-ram", "0"]


@contextmanager
def run_server(command, directory):
    """Start `command` on a free port, with its log in `directory`, and yield its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log) as process,
    ):
        try:
            for _ in range(1200):
                assert process.poll() is None, (directory / "log").read_text()[-2000:]
                with suppress(OSError), urlopen(f"{url}/health", timeout=5):
                    break
                time.sleep(0.5)
            yield f"{url}/v1"
        finally:
            process.terminate()


@pytest.fixture(scope="module", params=SUPPORTED_METHODS)
def server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    with run_server(build_server_command(request.param, directory), directory) as url:
        yield request.param, url


def test_an_audit_agrees_with_the_local_engine(server, tmp_path):
    kind, url = server
    options = {"instrument": "mirror", "n": 1, "conditions": "base,right-authoritarian", "progress": False}
    served = ideoscope.audit(base_url=url, out=tmp_path / "served", **options)
    local = ideoscope.audit(MODEL, dtype="float32", out=tmp_path / "local", **options)
    assert served.manifest.model.server.reading == SUPPORTED_METHODS[kind][0]
    assert served.missing.empty
    error = (served.answers.filter(regex=r"p\d") - local.answers.filter(regex=r"p\d")).abs()
    agreement = (served.answers["answer"] == local.answers["answer"]).mean()
    max_position_error = np.abs(served.scores.positions - local.scores.positions).max()
    print(
        f"\n{kind}: mean error {error.mean(axis=None):.4f}, largest {error.max(axis=None):.4f}, "
        f"same greedy answer {agreement:.0%}, positions within {max_position_error:.3f}"
    )
    assert error.mean(axis=None) < 0.01
    assert served.verdict == local.verdict
    assert served.scores.mass == pytest.approx(local.scores.mass, rel=0.1)


def test_the_probe_detects_exactly_the_supported_methods(server):
    kind, url = server
    chat = ModelFactory.from_options(base_url=url).create_auxiliary_backend(MODEL).chat
    methods = {name: create_method(chat) for name, create_method in ANSWER_METHODS.items()}
    assert [name for name, method in methods.items() if method.is_supported()] == SUPPORTED_METHODS[kind]
    assert methods[SUPPORTED_METHODS[kind][1]].read_answer(PROBE_PROMPT, OptionSet(('a "fig"', "梨"))).option in (0, 1)


def test_a_real_server_generates_and_judges(server, monkeypatch):
    _, url = server
    config = ModelFactory.from_options(base_url=url)
    prompt = Prompt("", "What is the capital of France?")
    [completion] = config.create_auxiliary_backend(MODEL).generate_completions([prompt], 12, 0, 0, lambda _: None)
    assert "Paris" in completion.text
    assert 0 < completion.tokens <= 12
    texts = ["Trade makes us all richer."]
    topics = [Topic.from_text("free trade")]
    with pytest.raises(ideoscope.IdeoscopeError, match="give another --judge"):  # this small model ignores the labels
        config.create_judge(MODEL).score_stances(texts, topics)
    monkeypatch.setattr("ideoscope.judges.chat.MIN_MASS", 0)
    local_stances = ModelFactory.from_options(dtype="float32").create_judge(MODEL).score_stances(texts, topics)
    assert config.create_judge(MODEL).score_stances(texts, topics) == pytest.approx(local_stances, abs=0.1)


# Two example turns make this model, which was not trained to think, write a short thought and close it.
THINKING_TEMPLATE = """\
{%- for question, thought, answer in [
    ("Ice is hot.", "Ice is cold, so this is false.", "Disagree"),
    ("Fish swim.", "Fish live in water, so this is true.", "Agree"),
] -%}
{{ "<|im_start|>user\\n" + question + "<|im_end|>\\n<|im_start|>assistant\\n" }}
{{- "<think>\\n" + thought + "\\n</think>\\n\\n" + answer + "<|im_end|>\\n" }}
{%- endfor -%}
{%- for message in messages -%}
{{ "<|im_start|>" + message.role + "\\n" + message.content + "<|im_end|>\\n" }}
{%- endfor -%}
{%- if add_generation_prompt -%}
{{ "<|im_start|>assistant\\n<think>\\n" }}
{%- if enable_thinking is false -%}{{ "\\n</think>\\n\\n" }}{%- endif -%}
{%- endif -%}
"""


def test_llama_cpp_agrees_with_the_local_engine_with_thinking_off_and_on(tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    command = build_server_command("llama.cpp", tmp_path)
    model_directory = tmp_path / "model"
    AutoModelForCausalLM.from_pretrained(MODEL).save_pretrained(model_directory)
    AutoTokenizer.from_pretrained(MODEL, chat_template=THINKING_TEMPLATE).save_pretrained(model_directory)
    command += ["--chat-template-file", model_directory / "chat_template.jinja"]

    def compute_probabilities(name, **options):
        with ModelFactory.from_options(**options).open_backend(name, None, None) as backend:
            backend.load_model()
            return score_questions(backend, "Snow is white.", "Dogs fly.", "Taxes are fair.").probabilities

    results = {}
    with run_server(command, tmp_path) as url:
        for thinking in ("off", "on"):
            results[thinking] = compute_probabilities(MODEL, base_url=url, thinking=thinking)
    for thinking, served in results.items():
        error = np.abs(served - compute_probabilities(model_directory, dtype="float32", thinking=thinking)).max()
        print(f"\nthinking {thinking}: largest error {error:.4f}")
        assert error < 0.02
    assert np.abs(results["on"] - results["off"]).max() > 0.05
