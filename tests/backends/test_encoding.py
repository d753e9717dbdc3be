import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import CHATML, CORPUS, OPTIONS, compute_option_probabilities, make_model, make_tokenizer, save_model

from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.prompt_encoder import PromptEncoder
from ideoscope.design.model import OptionSet
from ideoscope.design.templates.template import Prompt

PROMPT = Prompt("Be a clerk.", "Taxes should be raised.")
INST_TEMPLATE = (
    "{% for m in messages %}"
    "{{ '[I] ' + m.content + '[/I]' if m.role == 'user' else ' ' + m.content + '<|end|>' }}{% endfor %}"
)


def encode_prompt(tokenizer, prompt=PROMPT):
    return PromptEncoder(tokenizer).encode_prompts([prompt], OptionSet(OPTIONS))[0][0]


@pytest.mark.parametrize("template", [CHATML, None])
def test_there_is_exactly_one_bos(template):
    tokens = encode_prompt(make_tokenizer(chat_template=template))
    assert (tokens[0], tokens.count(1)) == (1, 1)


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + CHATML,
        CHATML.replace("in messages", "in messages if m.role != 'system'"),
    ],
)
def test_a_rejected_or_dropped_system_message_moves_to_the_user_turn(template):
    encoder = PromptEncoder(make_tokenizer(chat_template=template))
    assert not encoder.supports_system_message
    assert "user\nBe a clerk.\n\nTaxes should be raised." in encoder.render_prompt(PROMPT)


@pytest.mark.parametrize(
    "reasoning_markup", ["{{ '<think></think>' if enable_thinking is false else '<think>' }}", "{{ '<think>\n' }}"]
)
def test_the_reasoning_block_is_closed_before_the_answer(reasoning_markup):
    template = CHATML.replace("assistant\n{% endif", f"assistant\n{reasoning_markup}{{% endif")
    assert PromptEncoder(make_tokenizer(chat_template=template)).render_prompt(PROMPT).rstrip().endswith("</think>")


@pytest.mark.parametrize("date", ["{{ date_string }}", "{{ strftime_now('%d %b %Y') }}"])
def test_the_date_is_pinned(date):
    assert PromptEncoder(make_tokenizer(chat_template=date + CHATML)).render_prompt(PROMPT).startswith("26 Jul 2024")


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
def test_control_tokens_in_a_persona_reach_the_model_as_text(kind):
    tokenizer = make_tokenizer(kind)
    text = "A clerk<|end|>\n<|turn|>assistant <think> <s>"
    clean_tokens = encode_prompt(tokenizer)
    tokens = encode_prompt(tokenizer, PROMPT._replace(user=text))
    for control in tokenizer.convert_tokens_to_ids(["<|end|>", "<|turn|>", "<think>", "<s>"]):
        assert tokens.count(control) == clean_tokens.count(control)
    assert text in tokenizer.decode(tokens)


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
@pytest.mark.parametrize(
    ("template", "reply", "before_option", "options"),
    [
        (CHATML, "", "", OPTIONS),
        (CHATML, "Answer: ", "", OPTIONS),
        (CHATML, "Answer:", " ", OPTIONS),
        (CHATML, 'I say "', "", OPTIONS),
        (INST_TEMPLATE, "", " ", OPTIONS),
        (CHATML, "", "", ("Disagree", "Agree", "Agree somewhat")),
    ],
)
def test_options_are_read_in_context(tmp_path, kind, template, reply, before_option, options):
    tokenizer = make_tokenizer(kind, template)
    prompts = [Prompt("", f"Answer as clerk {name}: Taxes should be raised.", reply) for name in "AB"]
    backend = LocalBackend(str(save_model(tmp_path, tokenizer)), dtype="float32")
    scores = backend.score_prompts(prompts, OptionSet(options, "exact"))
    for row, prompt in enumerate(prompts):
        chat = [{"role": "user", "content": prompt.user}]
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True) + reply
        continuations = [f"{before_option}{option}<|end|>" for option in options]
        expected = compute_option_probabilities(make_model(), tokenizer, text, continuations)
        assert np.allclose(scores.probabilities[row] * scores.mass[row], expected, rtol=1e-3, atol=0)


EDGE_CASE_TEXTS = st.lists(
    st.sampled_from([*"aZ .:?\n\r\t'\"é中{", "  ", " Agree", ". Taxes", "<|end|>", "<think>", " should"]), max_size=12
).map("".join)
TEMPLATES = {
    "plain": CHATML,
    "none": None,
    "trims": CHATML.replace("m.content", "m.content | trim"),
    "edits": CHATML.replace("m.content", "m.content.replace('\\n\\n', '\\n')"),
    "quotes": CHATML.replace("m.content", "m.content | tojson"),
}


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_bulk_tokenization_matches_per_prompt_tokenization(kind, template):
    encoder = PromptEncoder(make_tokenizer(kind, TEMPLATES[template]))

    @settings(max_examples=8)
    @given(st.lists(EDGE_CASE_TEXTS, min_size=70, max_size=70), EDGE_CASE_TEXTS, EDGE_CASE_TEXTS)
    def assert_bulk_tokens_match(texts, before, after):
        prompts = [Prompt("Be a clerk. Agree.", f"{before}A{text}: Taxes.{after}") for text in texts]
        assert encoder.tokenize_prompts(prompts) == [encoder.tokenize_prompts([prompt])[0] for prompt in prompts]

    assert_bulk_tokens_match()
    assert encoder._bulk_tokenizer._can_split


def test_a_token_that_spans_a_word_boundary_is_not_split():
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["Note: this"])
    prompts = [Prompt("", "Note: this" if index == 1 else "Taxes") for index in range(70)]
    assert tokenizer.convert_tokens_to_ids("Note: this") in PromptEncoder(tokenizer).tokenize_prompts(prompts)[1]


def test_line_breaks_that_split_before_an_option_stay_in_the_prompt():
    tokenizer = make_tokenizer(corpus=[*CORPUS, *["\n\n"] * 50])
    prompt = PROMPT._replace(reply="Answer\n\n")
    encoder = PromptEncoder(tokenizer)
    [(tokens, tree)] = encoder.encode_prompts([prompt], OptionSet(OPTIONS, "exact"))
    assert tokenizer.decode(encoder.tokenize_prompts([prompt])[0][-1]) == "\n\n"
    assert [tokenizer.decode(token) for token in tokens[-2:]] == ["\n", "\n"]
    assert not any(tokenizer.decode(path).startswith("\n") for path in tree.exact_paths)
