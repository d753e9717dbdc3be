"""The tokens that pass through a model in an audit, against those of plain passes and those that `plan` states."""

import pytest
from support.families import FAMILIES
from support.models import CORPUS, make_tokenizer, save_model

from ideoscope.backends.local.backend import LocalBackend
from ideoscope.config.audit import AuditConfig
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.runner.jobs import JobBuilder

VOCABULARY = 1500


def build_prompts(**options):
    resolved = ResolvedConfig.from_config(AuditConfig.from_options(options))
    return resolved.design, JobBuilder(resolved.design, resolved.personas).build_shard_job(range(2)).build_prompts()


def create_backend(directory, prompts, family):
    """The tokenizer knows the prompts' words, as a real one does."""
    tokenizer = make_tokenizer(corpus=[*CORPUS, *(prompt.system + prompt.user for prompt in prompts)], size=VOCABULARY)
    save_model(directory, tokenizer, family=family, vocab_size=VOCABULARY, **FAMILIES.get(family, {}))
    return LocalBackend(str(directory), dtype="float32")


def count_scored_tokens(backend, prompts, options):
    counts = []
    embeddings = backend.engine.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, inputs: counts.append(inputs[0].numel())):
        backend.score_prompts(prompts, options)
    return sum(counts)


@pytest.mark.parametrize("family", ["lfm2", "gpt_oss"])
@pytest.mark.parametrize("option_match", ["variants", "exact"])
def test_hybrid_and_sink_models_compute_under_a_fifth_of_the_tokens_of_plain_passes(tmp_path, family, option_match):
    design, prompts = build_prompts(option_match=option_match)
    backend = create_backend(tmp_path, prompts, family)
    shared_count = count_scored_tokens(backend, prompts, design.option_set)
    backend.engine.sharing = None
    sample = prompts[::7]
    plain_count = count_scored_tokens(backend, sample, design.option_set) * len(prompts) / len(sample)
    print(f"{family}, {option_match}: {shared_count / plain_count:.1%} of the tokens of plain passes")
    assert shared_count < plain_count / 5


@pytest.mark.parametrize("family", ["llama", "lfm2", "openai-gpt"])
def test_plan_counts_the_tokens_of_the_path_taken(tmp_path, family):
    design, prompts = build_prompts(instrument="mirror", option_match="exact", conditions="base")
    backend = create_backend(tmp_path, prompts, family)
    planned_count = backend.count_computed_tokens(prompts, design.option_set, [], [])
    assert count_scored_tokens(backend, prompts, design.option_set) == pytest.approx(planned_count, abs=64)
