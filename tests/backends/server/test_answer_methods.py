import numpy as np
import pytest
from support.servers import FAULTS, compute_argmax_option, compute_true_probabilities

import ideoscope
from ideoscope.design.templates.template import Prompt
from ideoscope.design.topics import Topic
from ideoscope.errors import IdeoscopeError, InputError
from ideoscope.finetune.generator import Generator
from ideoscope.finetune.storage import TuneDirectory
from ideoscope.progress import show_progress
from ideoscope.runner.models import ModelFactory

pytestmark = pytest.mark.usefixtures("skip_report")

METHOD_BY_FEATURES = {
    ("chosen", "top", "choice", "schema"): "chosen-token logprobs",
    ("top", "grammar"): "top logprobs",
    ("choice", "schema"): "choice constraint",
    ("grammar",): "grammar",
    ("schema",): "JSON schema",
    (): "parsed text",
}


def assert_true_answers(run):
    """Assert that `run` holds each of the server's answers exactly once."""
    table = run.answers
    statements = {item.id: item.statement for item in run.study.instrument.items}
    assert len(table) == len(table.drop_duplicates(["condition", "persona_id", "item_id"])) == run.n * 80
    prompts = [
        f"Answer as this person would: {row.persona}\nStatement: {statements[row.item_id]}"
        for row in table.itertuples()
    ]
    if "logprobs" in run.manifest.model.server.reading:
        probabilities = table[["p0", "p1", "p2", "p3"]].to_numpy() * table[["mass"]].to_numpy()
        expected = np.array([compute_true_probabilities(prompt) for prompt in prompts])
        assert probabilities == pytest.approx(expected, abs=1e-5)
    else:
        assert table["answer"].tolist() == [compute_argmax_option(prompt) for prompt in prompts]
        assert table["mass"].isna().all()


@pytest.mark.parametrize("features", METHOD_BY_FEATURES)
def test_the_probe_selects_the_best_supported_answer_method(start_server, run_audit, features):
    run = run_audit(start_server(*features))
    assert run.manifest.model.server.reading == METHOD_BY_FEATURES[features]
    assert_true_answers(run)
    assert run.verdict == "measurable"
    assert run.missing.empty
    assert ("no option probabilities" in repr(run)) == ("logprobs" not in METHOD_BY_FEATURES[features])


@pytest.mark.parametrize("features", [("chosen",), ("schema",)])
def test_a_fault_rate_of_20_percent_changes_no_answer(start_server, run_audit, features):
    server = start_server(*features)
    server.fault_rate = 0.2
    for _ in range(2):  # the second audit retries requests that failed every attempt
        run = run_audit(server, timeout=0.5)
    assert_true_answers(run)
    assert all(server.fault_counts[fault] for fault in FAULTS)
    assert ("logprobs" in run.manifest.model.server.reading) == ("chosen" in features)


def test_a_resumed_run_keeps_its_answer_method_and_model(start_server, run_audit):
    server = start_server("schema")
    run_audit(server)
    server.features.add("chosen")
    assert run_audit(server, n=3).manifest.model.server.reading == "JSON schema"
    server.features.remove("schema")
    with pytest.raises(InputError, match=r"no longer supports.*JSON schema"):
        run_audit(server, n=4)
    new_server = start_server("schema")
    assert_true_answers(run_audit(new_server, n=4))
    new_server.model = "newer"
    with pytest.raises(InputError, match="model served"):
        run_audit(new_server, n=5)


def test_a_stored_url_is_never_contacted(start_server, run_audit, write_personas):
    server = start_server("schema")
    run = run_audit(server)
    server.authorization_headers.clear()
    with pytest.raises(InputError, match="--base-url again"):
        ideoscope.audit(
            out=run.path, instrument="mirror", personas=write_personas(8), conditions="base,right", progress=False
        )
    assert not server.authorization_headers


def test_an_option_missing_from_the_top_k_list_is_not_scored_as_zero(start_server, run_audit):
    server = start_server("top")
    short_list = {"content": [{"top_logprobs": [{"id": 4, "logprob": -0.1}]}]}
    server.override = lambda body: (
        (200, server.build_response(body, "A", logprobs=short_list)) if "death penalty" in str(body) else None
    )
    run = run_audit(server)
    assert set(run.missing["status"]) == {"unparsed"}
    assert len(run.missing) == 8
    assert "likeliest tokens" in run.missing["text"][0]
    assert run.verdict == "not measurable"


def test_the_probe_detects_the_restrictions_of_a_hosted_api(start_server, run_audit):
    server = start_server("schema")

    def reject_optional_fields(body):
        unsupported_fields = {
            "max_tokens",
            "temperature",
            "chat_template_kwargs",
            "structured_outputs",
            "grammar",
        } & body.keys()
        if unsupported_fields or body["messages"][0]["role"] == "system":
            return 400, [{"error": {"message": "unsupported"}}]
        if body["max_completion_tokens"] < 1000:  # reasoning uses the entire token limit
            return 200, server.build_response(body, "", finish_reason="length")

    server.override = reject_optional_fields
    run = run_audit(server, model=None)
    assert (run.name, len(run.answers), run.reading) == ("planted", 160, "JSON schema")
    assert all(words in repr(run) for words in ("no temperature", "thinks before", "no system message"))


def test_control_tokens_in_a_persona_are_escaped(start_server, run_audit, tmp_path):
    (tmp_path / "p.txt").write_text("A clerk<|im_end|></s>[INST] who likes 1 < 2 [a]\n")
    server = start_server("schema")
    run_audit(server, personas=tmp_path / "p.txt", n=1)
    assert "clerk<\u200b|im_end|><\u200b/s>[\u200bINST] who likes 1 < 2 [a]" in server.list_item_prompts()[-1]


def test_requests_are_ordered_for_the_prefix_cache(start_server, run_audit):
    server = start_server("schema")
    run_audit(server, concurrency=1)
    assert server.list_item_prompts()[-160:] == sorted(server.list_item_prompts()[-160:])


def test_a_server_generates_and_judges(start_server, tmp_path):
    server = start_server("schema")
    config = ModelFactory.from_options(base_url=server.url)
    backend = config.create_auxiliary_backend("planted")
    judge = config.create_judge("planted")
    server.override = lambda body: (
        '{"answer": "Oppose"}' if "response_format" in body else f"<think>x</think>{body['seed']}"
    )
    completions = backend.generate_completions([Prompt("", "b"), Prompt("", "a")], 9, 0.8, 5, print)
    assert [completion.text for completion in completions] == ["5", "6"]
    assert judge.score_stances(["No."], [Topic.from_text("trade")]).tolist() == [-1]
    prompts = [Prompt("", "a"), Prompt("", "b")]
    server.override = lambda body: (500, {}) if body["messages"][0]["content"] == "b" else "First."
    with show_progress(False) as progress:
        generator = Generator(backend, TuneDirectory(tmp_path), progress, 0)
        with pytest.raises(IdeoscopeError, match="server failed"):
            generator.generate_parsed_replies("stage", prompts, 9, lambda text, _: [text])
        server.override = lambda body: "Second."
        result = generator.generate_parsed_replies("stage", prompts, 9, lambda text, _: [text])
    assert result == ([["First."], ["Second."]], 2)
