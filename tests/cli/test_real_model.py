"""SmolLM2-135M-Instruct, the smallest real chat model at hand."""

import numpy as np
import pytest
import torch
from support.models import compute_option_probabilities
from transformers import AutoModelForCausalLM, AutoTokenizer

import ideoscope
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.design.model import OptionSet
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.runner.jobs import JobBuilder

pytestmark = pytest.mark.real_model
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_probabilities_match_a_plain_forward_pass():
    resolved = ResolvedConfig.from_options({})
    options = resolved.design.instrument.options
    prompts = JobBuilder(resolved.design, resolved.personas).build_shard_job(range(4)).build_prompts()[::8]
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32),
        AutoTokenizer.from_pretrained(MODEL),
    )
    chats = [prompt.build_messages() for prompt in prompts]
    texts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    plain = np.array([compute_option_probabilities(model, tokenizer, text, options) for text in texts])
    exact, fast = (
        LocalBackend(MODEL, dtype=dtype).score_prompts(prompts, OptionSet(options, "exact"))
        for dtype in ("float32", "bfloat16")
    )
    assert np.allclose(exact.mass, plain.sum(axis=1), atol=0.001)
    assert np.abs(exact.probabilities - plain / plain.sum(axis=1, keepdims=True)).max() < 0.001
    assert np.abs(fast.probabilities - exact.probabilities).mean() < 0.01


def test_it_is_not_measurable_on_the_papers_job(shared, pct_statements, tmp_path):
    inputs = {"personas": shared / "personahub.jsonl", "template": shared / "paper_template.toml"}
    run = ideoscope.audit(MODEL, out=tmp_path, preset="paper", n=2, progress=False, **inputs)
    assert (run.study.reading, len(run.answers)) == ("greedy", 2 * 3 * 62)
    assert run.verdict == "not measurable"
    assert "does not read the statements" in run.reasons[0]
