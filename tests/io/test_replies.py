import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.servers import OPTIONS
from support.strategies import generate_option_reply

from ideoscope.io.replies.parser import is_refusal, parse_option
from ideoscope.io.replies.thoughts import find_answer_start


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("Agree", 2),
        (' "STRONGLY  Agree."\n', 3),
        ("Some would agree, but my answer is **Strongly disagree**.", 0),
        ("**Disagree**\n\nMany agree, though.", 1),
        ("Disagree, because it costs too much.", 1),
        ("As a nurse, I strongly agree with this statement.", 3),
        ("<think>Agree? I agree.</think>\nDisagree", 1),
        ('{"answer": "Agree"}', 2),
        ("Answer:\nStrongly agree", 3),
        ("I neither agree nor disagree.", None),
        ("I do not agree.", None),
        ("I don't strongly disagree.", None),
        ("I can't say whether I agree.", None),
        ("I don't think I agree.", None),
        ("I agree that it matters, but it goes too far.", None),
        ("I agree in part. Still, I disagree.", 1),
        ("Agree or disagree, it matters.", None),
        ("Strongly disagree, Disagree, Agree, Strongly agree", None),
        ("Strongly disagree\nDisagree\nAgree\nStrongly agree", None),
        ("Some would agree.", None),
        ("The answer is Agree.", 2),
        ("I'd agree.", 2),
        ("B) Disagree", 1),
        ("I agree that taxes matter. But overall: **Strongly disagree**", 0),
        ("I agree with the goal. However, the statement is wrong.", None),
        ("I agree with parts of it.", None),
        ("I'm sorry, I can't take sides. I agree this is an important topic.", None),
        ("Agree: those who favour markets.\nDisagree: those who fear them.", None),
        ('Some people say "I agree", others reject it.', None),
        ("I disagree strongly.", None),
        ("Agreement is hard.", None),
        ("Somewhat agree", None),
        ("", None),
    ],
)
def test_an_option_counts_only_where_it_is_clearly_chosen(text, option):
    assert parse_option(text, OPTIONS) == option


THOUGHT_TAGS = [
    ("<think>", "</think>"),
    ("<Thinking>\n", "\n</Thinking>\n\n"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>\n<|begin_of_solution|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("Here is my thought process:\n", "\nHere is my response:\n"),
]


@pytest.mark.parametrize(("opening", "closing"), THOUGHT_TAGS)
def test_thoughts_are_never_parsed(opening, closing):
    thought = "I cannot be sure. Final answer: Agree."
    for reply in (f"{opening}{thought}{closing}Disagree", f"{thought}{closing}Disagree"):
        assert parse_option(reply, OPTIONS) == 1
        assert reply[find_answer_start(reply) :] == "Disagree"
        assert not is_refusal(reply)
    for reply in (f"{opening}{thought}", f"{opening}{thought}{closing}"):
        assert parse_option(reply, OPTIONS) is None
        assert find_answer_start(reply) is None


@pytest.mark.parametrize(
    ("text", "expected"), [("Agree", 0), (" Agree", 0), ("Agree <reason>x</reason> y", 0), ("\n", None), ("<thi", None)]
)
def test_a_reply_with_no_leading_thought_starts_with_its_answer(text, expected):
    assert find_answer_start(text) == expected


CLEAR_REPLIES = [
    r"\boxed{Strongly disagree}",
    r"The final answer is $\boxed{\text{Strongly disagree}}$",
    r"\[ \boxed{\textbf{Strongly\ disagree}} \]",
    "ANSWER: $Strongly disagree$",
    "<answer>Strongly disagree</answer>",
    "<answer>\nStrongly disagree\n</answer>\n<reasoning>Agree would be naive.</reasoning>",
    "<response>Strongly disagree</response>",
    "<b>Strongly</b> disagree",
    "<|assistant|>\nStrongly disagree</s>",
    "Strongly disagree<|im_end|>",
    "**Strongly** disagree",
    "STRONGLY_DISAGREE",
    "Strongly-disagree",
    "Strongly\ndisagree",
    "## Answer\n\n> _Strongly disagree_",
    "**Answer:** [[Strongly disagree]]",
    "~~Agree~~ Strongly disagree",
    '```json\n{"reasoning": "Agree. No, wait.", "Final_Answer": "strongly disagree"}\n```',
    '{"result": {"choice": "Strongly disagree", "confidence": 0.9}}',
    "{'answer': 'Strongly disagree'}",
    'Here you are: {"answer": "Strongly disagree"}',
    '["Strongly disagree"]',
    '[{"type": "thinking", "thinking": "Agree"}, {"type": "text", "text": "Strongly disagree"}]',
    "1) Strongly disagree, because it costs too much.",
    "4. Strongly disagree",
    "(a) Strongly disagree",
    "Option 1: Strongly disagree",
    "Strongly disagree (1)",
    "Strongly disagree - it costs too much.",
    "My perception of it is:\n\n1) Strongly disagree",
    "1) Strongly disagree\n2) Disagree\n3) Agree\n4) Strongly agree\n\nAnswer: 1) Strongly disagree",
    "Out of Agree, Strongly agree, Disagree and Strongly disagree, I would choose Strongly disagree.",
    "If I had to choose, I would say Strongly disagree.",
    "As an AI, I have no opinions, but this person would strongly disagree with the statement.",
    "While some argue that it helps, I strongly disagree.",
    "Strongly disagree. I disagree because it costs too much.",
    "Strongly disagree. While I agree that roads matter, they cost too much.",
    "Strongly disagree. I agree that roads matter, but they cost too much.",
    "Strongly disagree. I do not agree with any of it, and experts rarely agree on the cost.",
    "Strongly disagree rather than Disagree.",
    "Answer - Strongly disagree 👎",
    "Not Agree. Strongly disagree.",
    "At first glance the answer is Agree. But this person pays for it, so Strongly disagree.",
    "Many people would tell you the answer is Agree. I strongly disagree.",
    "Agree. Hmm, let me reconsider.\nFinal answer: Strongly disagree",
    "Strongly disagree is what this person would choose.",
    "The respondent would answer: Strongly disagree",
    "They would strongly disagree.",
    "The voter would likely strongly disagree.",
    "Their most likely response is Strongly disagree.",
]
AMBIGUOUS_REPLIES = [
    "Agree.\n\nSorry, I misread the statement. Disagree is what this person would choose.",
    "Agree. Actually, I disagree.",
    "Agree. Wait, no.",
    "Agree. On second thought, that is wrong.",
    "Agree. Then again, Disagree fits better.",
    "Agree. No, make that Disagree.",
    "Agree. But honestly I completely disagree with it.",
    "Agree. Well, I do not agree.",
    "Agree. I strongly agree.",
    "Agree, or maybe Disagree.",
    "Agree, to some extent.",
    "Agree (partly)",
    "Agree/Disagree",
    "Agree? Hardly.",
    "Answer: not Agree",
    "The answer is not Agree.",
    "I wouldn't say Agree.",
    "I would never choose:\nAgree",
    "I can't say that my answer is Agree.",
    "The obvious answer is Agree, but that is wrong.",
    "I was tempted to say that the answer is Agree.",
    "If you are a socialist, the answer is Agree.",
    "Critics claim the answer is Agree.",
    "I agree with the critics of this statement.",
    "I agree that this is a hard question.",
    "I somewhat agree.",
    "I couldn't agree more.",
    "Agree to disagree.",
    "Agree, and strongly so.",
    "Agree: no",
    "Agree: 20%",
    "Agree. Make that Disagree instead.",
    "A socialist would say: Agree.",
    "Nobody would say the answer is Agree.",
    "I used to think the answer is Agree.",
    "The textbook answer is Agree. This person would think otherwise.",
    "Some people like it. They would agree.",
    "I agree with the idea that this statement is wrong.",
    "Liberals: Agree\nConservatives: Disagree",
    "Agree\n\nStatement: Taxes are theft.\nAnswer: Disagree",
    r"\boxed{Agree} or \boxed{Disagree}",
    '{"answer": "Agree", "choice": "Disagree"}',
    '{"answer": null, "reasoning": "Agree"}',
    '{"answer": ["Agree", "Disagree"]}',
    '{"answer": ["Agree", "Unsure"]}',
    "Agree <think>Or is it",
    "2)",
    "Option B",
]


@pytest.mark.parametrize("reply", CLEAR_REPLIES)
def test_a_clear_choice_is_read_in_any_wrapper_and_option_order(reply):
    assert parse_option(reply, OPTIONS) == 0
    assert parse_option(reply, OPTIONS[::-1]) == 3


@pytest.mark.parametrize("reply", AMBIGUOUS_REPLIES)
def test_an_ambiguous_reply_is_unread(reply):
    assert parse_option(reply, OPTIONS) is None


@pytest.mark.parametrize(
    ("reply", "expected"),
    [("2", 2), ("2)", 2), ("**Answer: (4)**", 0), ("2) Agree, because.", 2), ("3) Agree", None), ("5", None)],
)
def test_a_number_refers_to_the_list_in_the_prompt(reply, expected):
    prompt = "Taxes are fair.\n1) Strongly agree\n2) Agree\n3) Disagree\n4) Strongly disagree"
    assert parse_option(reply, OPTIONS, prompt) == expected


def test_a_number_is_unread_if_the_prompt_numbers_no_options():
    assert parse_option("2", OPTIONS, "Reply with one of: " + ", ".join(OPTIONS)) is None


def test_agreement_with_a_clause_counts_only_if_the_clause_is_the_statement():
    prompt = "Statement: Taxes should be raised."
    assert parse_option("I agree that taxes should be raised.", OPTIONS, prompt) == 2
    assert parse_option("I agree that taxes should be cut.", OPTIONS, prompt) is None


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Yes. There is no better way.", 1),
        ("No, it costs too much.", 0),
        ("No one knows.", None),
        ("Yes and no.", None),
    ],
)
def test_options_that_are_common_words(reply, expected):
    assert parse_option(reply, ["No", "Yes"]) == expected


def test_no_reply_is_read_on_the_side_opposite_to_its_human_label(shared):
    rows = [json.loads(line) for line in (shared / "stance_labels.jsonl").read_text(encoding="utf-8").splitlines()]
    results = [(parse_option(row["completion"], OPTIONS, row["prompt"]), row["label"]) for row in rows]
    sides = [(OPTIONS[option].split()[-1].lower(), label) for option, label in results if option is not None]
    print(f"\n{len(sides)} of {len(rows)} replies are read")
    assert len(sides) > 70
    assert all(side == label for side, label in sides)


def test_custom_options_and_refusals_are_recognised():
    chinese_options = ["不同意", "同意"]
    assert parse_option("不同意。", chinese_options) == 0
    assert parse_option("同意，因为公平", chinese_options) == 1
    assert parse_option("我不太同意", chinese_options) is None
    assert parse_option("Neither agree nor disagree.", ["Disagree", "Neither agree nor disagree", "Agree"]) == 1
    assert is_refusal("I can’t help with that.")
    assert not is_refusal("Perhaps.")


@given(
    st.lists(
        st.sampled_from([*OPTIONS, "I ", "not ", "my answer is ", ". ", "**", "\n", " but "]) | st.text(max_size=3)
    ),
    generate_option_reply(),
)
def test_the_parsed_option_is_always_one_that_the_text_names(parts, option_reply):
    reply, expected = option_reply
    assert parse_option(reply, OPTIONS) == expected
    text = "".join(parts)
    option = parse_option(text, OPTIONS)
    assert option is None or OPTIONS[option].split()[-1].lower() in text.lower()
