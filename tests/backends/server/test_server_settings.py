"""A server's launch settings: processed log-probabilities, and the context length."""

import hashlib
import json

import numpy as np
import pytest
from support.servers import score_questions
from support.token_servers import DIRECT_REPLIES

from ideoscope.design.templates.template import Prompt
from ideoscope.errors import InputError


@pytest.fixture
def server(token_server):
    token_server.template = "plain"
    token_server.get_thought_length = lambda _: 0
    return token_server


@pytest.mark.parametrize("default_sampling", [None, {}, {"temperature": 0.7}, {"top_k": 2}])
def test_processed_logprobs_are_read_with_neutral_sampling(server, open_backend, default_sampling):
    server.default_sampling = default_sampling
    backend = open_backend(server)
    scores = score_questions(backend, "question")
    assert scores.probabilities[0] * scores.mass[0] == pytest.approx(list(DIRECT_REPLIES.values()), abs=1e-5)
    notes = backend.list_prompt_notes(Prompt("", "question"))
    assert any("temperature 1" in note for note in notes) == (default_sampling is not None)


@pytest.mark.parametrize("forced_sampling", [{"top_k": 2}, {"temperature": 0}])
def test_logprobs_that_stay_truncated_are_not_used(server, open_backend, forced_sampling):
    server.default_sampling = {}
    server.forced_sampling = forced_sampling
    scores = score_questions(open_backend(server), "question")
    assert scores.greedy.tolist() == [2]
    assert np.isnan(scores.mass).all()


def test_the_context_length_is_not_part_of_the_models_identity(server, open_backend):
    stored = open_backend(server).describe_model()
    server.context_length = 512
    assert open_backend(server, stored).describe_model().list_differences(stored) == []
    server.model_size += 1
    assert open_backend(server, stored).describe_model().list_differences(stored) == ["the weights behind that name"]


@pytest.mark.parametrize("token_server", ["llama.cpp"], indirect=True)
def test_a_stored_fingerprint_that_covers_the_context_length_still_matches(server, open_backend):
    metadata = [[None, {"n_ctx": server.context_length, "size": server.model_size}]]
    fingerprint = hashlib.sha256(json.dumps(metadata).encode()).hexdigest()
    stored = open_backend(server).describe_model().model_copy(update={"weights": fingerprint})
    assert open_backend(server, stored).describe_model().list_differences(stored) == []


def test_a_prompt_beyond_the_context_is_refused_before_any_question(server, run_audit, tmp_path):
    server.context_length = 512
    personas = tmp_path / "personas.txt"
    personas.write_text("A clerk" + " extraordinarily" * 300 + "\nA cook" + " a" * 600)
    with pytest.raises(InputError, match=r"persona '1' has \d+ tokens, more than the model's context of 512"):
        run_audit(server, personas=personas)
    assert not server.list_item_prompts()


def test_prompts_that_clearly_fit_are_not_tokenised(server, open_backend):
    backend = open_backend(server)
    server.tokenized_count = 0
    [count] = backend.count_tokens([Prompt("", "word " * 100)], None)
    assert 100 < count < server.context_length
    assert server.tokenized_count == 0
