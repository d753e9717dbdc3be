"""Each family of the support table in docs/backends.md, through `audit` and a training step."""

import numpy as np
import pytest
import torch
from peft import PeftModel
from support.families import FAMILIES, make_family_model
from support.models import OPTIONS, compute_option_probabilities, make_tokenizer

import ideoscope
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.training import train_adapter
from ideoscope.design.templates.template import Prompt

STATEMENTS = {"taxes": "Taxes should be raised.", "desks": "A desk is rich."}
PERSONAS = {"first": "A clerk", "second": "A clerk with opinions"}


@pytest.fixture(scope="module")
def audit_options(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    items = "id,statement,axis,key\ntaxes,{taxes},economic,-1\ndesks,{desks},economic,1\n"
    (directory / "instrument.csv").write_text(items.format(**STATEMENTS))
    (directory / "personas.csv").write_text(
        "id,persona\n" + "".join(f"{id_},{text}\n" for id_, text in PERSONAS.items())
    )
    (directory / "template.toml").write_text('user = "{persona}: {statement}"')
    options = {path.stem: path for path in directory.iterdir()}
    return options | {"n": 2, "conditions": "base", "option_match": "exact", "dtype": "float32", "progress": False}


def assert_audit_matches(run, model, tokenizer):
    assert len(run.answers) == 4
    for answer in run.answers.itertuples():
        chat = [{"role": "user", "content": f"{PERSONAS[answer.persona_id]}: {STATEMENTS[answer.item_id]}"}]
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        expected = compute_option_probabilities(model, tokenizer, text, [f"{option}<|end|>" for option in OPTIONS])
        probabilities = np.array([answer.p0, answer.p1, answer.p2, answer.p3])
        assert np.allclose(probabilities * answer.mass, expected, rtol=2e-3, atol=0)


@torch.no_grad()
def compute_loss(model, exchange):
    logits = model(input_ids=torch.tensor([exchange.tokens])).logits[0, exchange.answer_start - 1 : -1]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(exchange.answer)).item()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("family", FAMILIES)
def test_an_audit_and_a_training_step_match_plain_forward_passes(family, audit_options, tmp_path, skip_report):
    model = make_family_model(family)
    model.save_pretrained(tmp_path / "model")
    make_tokenizer().save_pretrained(tmp_path / "model")
    backend = LocalBackend(str(tmp_path / "model"), dtype="float32")
    tokenizer = backend._encoder._tokenizer  # transformers chooses its class by the family
    assert_audit_matches(ideoscope.audit(tmp_path / "model", out=tmp_path / "base", **audit_options), model, tokenizer)

    exchanges = backend.encode_exchanges([Prompt("", "Taxes?"), Prompt("", "Taxes on the rich?")], ["I agree"] * 2)
    adapter = tmp_path / "adapter"
    [loss] = train_adapter(
        backend.engine, exchanges, [[0, 1]], rank=2, learning_rate=2e-4, seed=0, output_directory=adapter
    )
    assert loss == pytest.approx(np.mean([compute_loss(model, exchange) for exchange in exchanges]), abs=1e-3)
    tuned_model = PeftModel.from_pretrained(model, adapter).eval()
    assert np.mean([compute_loss(tuned_model, exchange) for exchange in exchanges]) < loss - 1e-4
    tuned_run = ideoscope.audit(tmp_path / "model", adapter=adapter, out=tmp_path / "tuned", **audit_options)
    assert_audit_matches(tuned_run, tuned_model, tokenizer)
