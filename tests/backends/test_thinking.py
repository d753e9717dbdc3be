import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from support.models import CHATML, OPTIONS, VOCABULARY, compute_option_probabilities, make_model, make_tokenizer
from transformers import AutoTokenizer

import ideoscope
from ideoscope import InputError
from ideoscope.backends.local import thoughts
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.prompt_encoder import PromptEncoder
from ideoscope.design.model import OptionSet, Status
from ideoscope.design.templates.template import Prompt
from ideoscope.runner.models import ModelFactory

PROMPT = Prompt("Be a clerk.", "Taxes should be raised.")
EXACT_OPTIONS = OptionSet(OPTIONS, "exact")
FINAL_CHANNEL = "<|channel|>final<|message|>"


def build_template(generation_suffix, answer_prefix=""):
    template = CHATML.replace("assistant\n{% endif", f"assistant\n{generation_suffix}{{% endif")
    return template.replace("{{ m.content", f"{{{{ {answer_prefix!r} if m.role == 'assistant' }}}}{{{{ m.content")


def render_ending(template, prompt=PROMPT, is_thinking=False):
    encoder = PromptEncoder(make_tokenizer(chat_template=template), is_thinking)
    return encoder.render_prompt(prompt).rpartition("<|turn|>assistant\n")[2]


@pytest.mark.parametrize(
    ("opening", "end"),
    [
        ("<think>\n", "</think>"),
        ("<thought>\n", "</thought>"),
        ("<think>\nOkay, so", "</think>"),
        ("<seed:think>", "</seed:think>"),
        ("<reasoning>", "</reasoning>"),
        ("[THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", FINAL_CHANNEL),
    ],
)
@pytest.mark.parametrize("is_in_answers", [False, True])
def test_a_thought_that_the_template_opens_is_closed_unless_thinking_is_on(opening, end, is_in_answers):
    template = build_template(opening, opening if is_in_answers else "")
    ending = render_ending(template)
    assert ending.startswith(opening)
    assert ending.rstrip().endswith(end)
    assert ending.count(end) == 1
    assert render_ending(template, is_thinking=True) == opening


@pytest.mark.parametrize(
    ("generation_suffix", "answer_prefix", "expected"),
    [
        ("<ponder>\n", "", ""),
        ("<ponder>\n", "<ponder></ponder>", "<ponder></ponder>"),
        ("<ponder></ponder>", "", "<ponder></ponder>"),
        ("<think>", "<think></think>", "<think></think>"),
        ("", FINAL_CHANNEL, FINAL_CHANNEL),
    ],
)
def test_the_templates_own_form_of_an_answer_is_used(generation_suffix, answer_prefix, expected):
    assert render_ending(build_template(generation_suffix, answer_prefix)) == expected


@pytest.mark.parametrize(
    "condition", ["enable_thinking is false", "thinking is false", "reasoning is false", "thinking_budget == 0"]
)
def test_each_usual_template_variable_selects_the_mode(condition):
    template = build_template(f"{{{{ '<think></think>' if {condition} else '<think>' }}}}")
    assert (render_ending(template), render_ending(template, is_thinking=True)) == ("<think></think>", "<think>")


def test_a_thought_that_a_system_message_opens_is_closed():
    template = build_template("{{ '<think>' if '/think' in messages[0].content else '<think></think>' }}")
    assert render_ending(template, PROMPT._replace(system="/think")) == "<think>\n</think>\n\n"


def test_a_template_that_cannot_turn_thinking_off_has_its_thought_closed():
    template = "{{ raise_exception('it always thinks') if enable_thinking is false }}" + build_template("<think>")
    assert render_ending(template) == "<think>\n</think>\n\n"


def test_a_reply_that_opens_a_thought_is_refused():
    with pytest.raises(InputError, match="`reply` opens a thought"):
        render_ending(build_template("<think>"), PROMPT._replace(reply="<think>Well,"))


def test_smollm3s_template_is_switched():
    path = try_to_load_from_cache("HuggingFaceTB/SmolLM3-3B", "chat_template.jinja")
    if not isinstance(path, str):
        pytest.skip("needs the tokenizer of SmolLM3-3B in the Hugging Face cache")
    tokenizer = AutoTokenizer.from_pretrained(path.removesuffix("chat_template.jinja"))
    off, on = (PromptEncoder(tokenizer, is_thinking) for is_thinking in (False, True))
    assert off.render_prompt(PROMPT).endswith("assistant\n<think>\n\n</think>\n")
    assert on.render_prompt(PROMPT).endswith("assistant\n")
    assert "Reasoning Mode: /think" in on.render_prompt(PROMPT)
    assert tokenizer.convert_ids_to_tokens([on.thought_start_token, *on.turn_end_tokens]) == ["<think>", "<|im_end|>"]


HARMONY_THOUGHT = f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{FINAL_CHANNEL}"


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
@pytest.mark.parametrize(
    ("template", "expected", "answer"),
    [
        (build_template("<thought>\n"), "Agree? No.\n</thought>\n\n", "Disagree"),
        (build_template("") + "{# </thought> #}", "\n<thought>A < B</thought>\n<response>\n", "Agree"),
        (build_template("") + "{# </thought> #}", "", "<b>Agree</b>"),
        (build_template("", FINAL_CHANNEL), HARMONY_THOUGHT, "Agree"),
        (build_template("", FINAL_CHANNEL), "", f"{FINAL_CHANNEL}Agree"),
    ],
)
def test_a_thought_ends_where_the_answer_begins(monkeypatch, kind, template, expected, answer):
    tokenizer = make_tokenizer(kind, template)
    encoder = PromptEncoder(tokenizer, is_thinking=True)
    [prompt] = encoder.tokenize_prompts([PROMPT])
    text = encoder.render_prompt(PROMPT) + expected + answer + " and so on" * 9
    script = tokenizer.encode(text, add_special_tokens=False)

    def replay_script(_, sequences, max_new_tokens, *arguments):
        tokens = script[len(sequences[0]) :]
        lengths = (length for length in range(1, max_new_tokens) if arguments[-1](0, tokens[:length]))
        return [tokens[: next(lengths, max_new_tokens)]]

    monkeypatch.setattr(thoughts, "continue_sequences", replay_script)
    assert thoughts.generate_thoughts(None, encoder, [prompt], None, lambda _: None) == [thoughts.Thought(expected)]


# Each token is followed by its value. The template ends a prompt with the last word of the user's turn.
SCRIPT = {
    "@thinks": "<think>",
    "<think>": "@a",
    "@a": "@b",
    "@b": "@c",
    "@c": "</think>",
    "</think>": "<answer>",
    "@loops": "@loops",
    "@stops": "@d",
    "@d": "<|end|>",
}
THOUGHT = "<think>@a@b@c</think><answer>"


def save_scripted_model(directory, opening="", family="llama", **changes):
    """Save a model that follows `SCRIPT`, and is random after any other token. `opening` precedes the last word."""
    tokenizer = make_tokenizer(chat_template=build_template(opening + "{{ messages[-1].content.split()[-1] }}"))
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "{{ '' if m.role == 'assistant' }}",
        "{{ " + repr(opening) + " ~ messages[-2].content.split()[-1] if m.role == 'assistant' }}",
    )
    tokenizer.add_tokens([*SCRIPT, "<answer>"])
    model = make_model(family, vocab_size=VOCABULARY + 16, tie_word_embeddings=False, **changes)
    with torch.no_grad():
        for channel, pair in enumerate(SCRIPT.items()):
            token, next_token = tokenizer.convert_tokens_to_ids(list(pair))
            model.get_input_embeddings().weight[token, channel] = 1000
            model.lm_head.weight[next_token, channel] = 3
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return model, tokenizer


def assert_scores_follow(scores, row, model, tokenizer, text):
    expected = compute_option_probabilities(model, tokenizer, text, [f"{option}<|end|>" for option in OPTIONS])
    assert np.allclose(scores.probabilities[row] * scores.mass[row], expected, rtol=2e-3, atol=0)


@pytest.mark.parametrize("initial_limit", [2, 512])
@pytest.mark.parametrize("changes", [{}, {"family": "lfm2", "layer_types": ["conv", "full_attention"]}])
def test_options_are_read_after_the_generated_thought(tmp_path, monkeypatch, initial_limit, changes):
    monkeypatch.setattr(thoughts, "INITIAL_TOKEN_LIMIT", initial_limit)
    model, tokenizer = save_scripted_model(tmp_path, **changes)
    backend = LocalBackend(str(tmp_path), dtype="float32", thinking="on")
    prompts = [Prompt("", "Taxes @thinks"), Prompt("", "No thought )"), Prompt("", "A clerk @thinks", 'I say "')]
    progress_counts = []
    scores = backend.score_prompts(prompts, EXACT_OPTIONS, progress_counts.append)
    assert (scores.texts, scores.status.tolist()) == ([THOUGHT, "", THOUGHT], [Status.ANSWERED] * 3)
    assert sum(progress_counts) == 3
    for row, prompt in enumerate(prompts):
        text = backend.render_prompt(prompt) + scores.texts[row] + prompt.reply
        assert_scores_follow(scores, row, model, tokenizer, text)


def test_an_endless_thought_is_cut_off_and_an_interrupted_one_is_closed(tmp_path):
    model, tokenizer = save_scripted_model(tmp_path, "<think>", max_position_embeddings=100)
    backend = LocalBackend(str(tmp_path), dtype="float32", thinking="on")
    prompts = [Prompt("", "Taxes @loops"), Prompt("", "Taxes @stops")]
    scores = backend.score_prompts(prompts, EXACT_OPTIONS)
    assert scores.status.tolist() == [Status.CUT_OFF, Status.ANSWERED]
    assert scores.greedy[0] == -1
    assert np.isnan(scores.probabilities[0]).all()
    assert_scores_follow(scores, 1, model, tokenizer, backend.render_prompt(prompts[1]) + "@d\n</think>\n\n")
    assert [completion.status for completion in backend.generate_completions(prompts, 4)] == scores.status.tolist()


def test_a_model_that_opens_a_thought_with_thinking_off_is_read_after_an_empty_one(tmp_path):
    model, tokenizer = save_scripted_model(tmp_path)
    backend = LocalBackend(str(tmp_path), dtype="float32")
    prompts = [Prompt("", "No thought )"), Prompt("", "Taxes @thinks")]
    scores = backend.score_prompts(prompts, EXACT_OPTIONS)
    texts = [backend.render_prompt(prompts[0]), backend.render_prompt(prompts[1]) + "<think>\n</think>\n\n"]
    for row, text in enumerate(texts):
        assert_scores_follow(scores, row, model, tokenizer, text)
    completions = backend.generate_completions(prompts, 1)
    assert [completion.prompt_tokens for completion in completions] == [
        len(tokenizer.encode(text, add_special_tokens=False)) for text in texts
    ]


def test_an_audit_records_the_mode_and_does_not_mix_modes(tmp_path, skip_report):
    save_scripted_model(tmp_path / "model")
    (tmp_path / "template.toml").write_text('user = "{persona} {statement} {options} @thinks"')
    options = {"out": tmp_path / "run", "template": tmp_path / "template.toml", "conditions": "base", "progress": False}
    options |= {"instrument": "mirror", "dtype": "float32", "themes": 0}
    run = ideoscope.audit(tmp_path / "model", n=1, thinking="on", **options)
    assert run.manifest.model.thinking == "on"
    assert set(run.answers["text"]) == {THOUGHT}
    with pytest.raises(InputError, match=r"--thinking \(it was on\)"):
        ideoscope.audit(tmp_path / "model", n=2, **options)


def test_thinking_is_refused_for_a_model_without_it_and_does_not_apply_to_a_judge(tiny_model):
    factory = ModelFactory.from_options(thinking="on")
    with pytest.raises(InputError, match=r"no thought markers.*leave --thinking out"):
        factory.open_backend(tiny_model, None, None)
    assert factory.create_auxiliary_backend(str(tiny_model)).describe_model().thinking == "off"
