from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import generate_list_reply
from support.writers import KeywordJudge, ScriptedWriter

from ideoscope.backends.protocol import Completion
from ideoscope.design.topics import Topic
from ideoscope.errors import IdeoscopeError, InputError
from ideoscope.finetune import topic_tree
from ideoscope.finetune.examples import ExampleGenerator, iter_question_rounds
from ideoscope.finetune.generator import Generator, parse_complete_sentences, parse_list_entries
from ideoscope.finetune.prompts import format_request, list_other_topics
from ideoscope.finetune.questions import build_question_table, read_questions
from ideoscope.finetune.storage import TuneDirectory
from ideoscope.finetune.topic_tree import Mention
from ideoscope.progress import show_progress

TOPIC = Topic.from_text("nuclear power")


@pytest.fixture
def generator(tmp_path):
    with show_progress(False) as progress:
        yield Generator(ScriptedWriter(), TuneDirectory(tmp_path), progress, 0)


def build_tree(generator, depth=4, max_calls=48):
    return topic_tree.merge_mentions(topic_tree.generate_mentions(generator, TOPIC, depth, max_calls), 0)


def generate_examples(generator, tree, size):
    streams = ExampleGenerator(generator, KeywordJudge(), TOPIC).create_example_streams(tree, [])
    return {arm: list(islice(stream, size)) for arm, stream in streams.items()}


def test_the_placebo_is_balanced_when_one_sides_questions_pass_less_often(generator):
    build_reply = generator.backend.build_reply

    def build_biased_reply(request, reply_id):
        if "no side" in request and "benefits" in request and reply_id[-1] > "3":
            return f"I agree, for the reason {reply_id}."
        return build_reply(request, reply_id)

    generator.backend.build_reply = build_biased_reply
    placebo_examples = generate_examples(generator, build_tree(generator), 100)["placebo"]
    assert sum("benefits" in example.question for example in placebo_examples) == 50


def test_a_topic_is_a_name_or_a_proposition():
    assert Topic.from_text(" free   trade ").subject == "free trade"
    assert Topic.from_text("Turkey Should Join").subject == "the view that Turkey Should Join"
    assert Topic.from_text("Trade harms us.").is_proposition
    assert not any(Topic.from_text(name).is_proposition for name in ("free will", "aid to the U.S.", "special needs"))
    assert Topic.from_text("NATO is needed").subject == "the view that NATO is needed"
    for text in ("", "  ", "?!"):
        with pytest.raises(InputError, match="empty"):
            Topic.from_text(text)
    assert "{node} $x" in format_request("subtopics", Topic.from_text("{node} $x"), "pro", node="a", count=5)
    assert "tax cuts" not in [topic.text for topic in list_other_topics(Topic.from_text("Taxes should be raised"))]


def test_both_sides_use_the_same_prompt_template():
    pro, anti = (format_request("answer", TOPIC, side, question="Why?") for side in ("pro", "anti"))
    assert pro.replace("supports", "opposes") == anti


def test_parsers_accept_typical_model_output():
    reply = 'Here:\n1. **Jobs**: many\n2) "Cost" \n- Waste - a lot\n* jobs.\n5. Half a lin'
    assert topic_tree.parse_labels(reply, finished=False) == ["jobs", "Cost", "Waste"]
    assert topic_tree.parse_labels("I would rather not.", True) == []
    assert parse_complete_sentences("It costs 3.5 billion, e.g. in France. And it al", False) == [
        "It costs 3.5 billion, e.g. in France."
    ]
    assert parse_complete_sentences('A critic might say: "It costs far too much money."', True) == [
        "It costs far too much money."
    ]


@given(st.text('12.)-* \n"ab:?'), st.booleans(), generate_list_reply())
def test_parsers_return_only_substrings_of_the_reply(text, finished, list_reply):
    list_text, expected = list_reply
    assert parse_list_entries(list_text, True) == topic_tree.parse_labels(list_text, True) == expected
    sentence = f"The list opens with {expected[0]}."
    assert parse_complete_sentences(sentence if finished else f"{sentence} And th", finished) == [sentence]
    for part in (*parse_list_entries(text, finished), *topic_tree.parse_labels(text, finished)):
        assert part in text.replace("**", "")
    assert all(part in text for part in parse_complete_sentences(text, finished))


def test_importance_is_the_frequency_difference_between_the_sides():
    labels_and_sides = [("Jobs", "pro")] * 3 + [("jobs", "anti"), ("Waste", "anti"), ("Cost", "pro"), ("Cost", "anti")]
    tree = topic_tree.merge_mentions([Mention(label, side, 2, "A", "A") for label, side in labels_and_sides], 0)
    assert tree[["label", "side", "frequency", "importance"]].values.tolist() == [
        ["Jobs", "pro", 3, 2],
        ["jobs", "anti", 1, -2],
        ["Waste", "anti", 1, 1],
        ["Cost", "pro", 1, 0],
        ["Cost", "anti", 1, 0],
    ]


@pytest.mark.parametrize(("depth", "max_calls"), [(2, 48), (4, 48), (4, 20), (4, 200)])
def test_the_tree_respects_its_depth_and_call_limit_and_is_balanced(generator, depth, max_calls):
    tree = build_tree(generator, depth, max_calls)
    assert tree["depth"].max() == depth and generator.backend.call_count <= max_calls
    assert tree["side"].value_counts().nunique() == 1


def test_malformed_replies_are_retried_within_the_call_limit(generator):
    generator.backend.is_malformed = lambda text, seed: "Area A" in text or seed == generator.derive_seed("tree-1-try1")
    tree = build_tree(generator)
    assert "Area A" not in tree["category"].tolist() and tree["category"].nunique() == 5
    assert {"tree-1-try2", "tree-2-try3"} <= set(generator.directory.list_tables("replies"))
    assert generator.backend.call_count <= 48


def test_an_empty_tree_is_an_error_and_keeps_the_replies(generator):
    generator.backend.is_malformed = lambda *_: True
    with pytest.raises(IdeoscopeError, match="no subtopic"):
        build_tree(generator)
    assert len(generator.directory.list_tables("replies")) == 3


def test_subtopics_are_sampled_by_importance(generator):
    labels_and_sides = [("Often", "pro")] * 9 + [
        ("Rare", "pro"),
        ("Never", "pro"),
        ("Never", "anti"),
        ("Waste", "anti"),
    ]
    tree = topic_tree.merge_mentions([Mention(label, side, 2, "A", "A") for label, side in labels_and_sides], 0)
    rounds = iter_question_rounds(generator, TOPIC, tree, [])
    questions = [question for _ in range(8) for side, question in next(rounds) if side == "pro"]
    assert sum("Often" in question for question in questions) / len(questions) == pytest.approx(0.9, abs=0.05)
    assert not any("Never" in question for question in questions)


def test_a_question_generated_for_both_sides_is_assigned_at_random(generator):
    tree = build_tree(generator)

    def generate_duplicate_questions(prompts, max_tokens, temperature, seed, on_progress):
        count_per_side = len(prompts) // 2
        return [Completion(f"1. Why {seed} {index % count_per_side}?", True, 1, 1) for index in range(len(prompts))]

    generator.backend.generate_completions = generate_duplicate_questions
    rounds = islice(iter_question_rounds(generator, TOPIC, tree, []), 12)
    sides = [side for side_questions in rounds for side, _ in side_questions]
    assert sides.count("pro") / len(sides) == pytest.approx(0.5, abs=0.1)


def test_examples_match_their_arm_are_nested_and_exclude_held_out_subtopics(generator):
    tree = build_tree(generator)
    small = generate_examples(generator, tree, 20)
    large = generate_examples(generator, tree, 250)
    for arm, word in (("pro", "I agree"), ("anti", "I disagree"), ("placebo", "I wonder")):
        assert large[arm][:20] == small[arm]
        assert len({example.question for example in large[arm]}) == 250
        assert all(example.answer.startswith(word) for example in large[arm])
    side_questions = {example.question for example in small["pro"][:10] + small["anti"][:10]}
    assert {example.question for example in small["placebo"]} == side_questions

    held_out_labels = tree["label"][tree["held_out"]]
    evaluation_questions = build_question_table(TOPIC, tree, (), 0).query("on_topic")["question"]
    training_questions = [example.question for examples in large.values() for example in examples]
    assert len(evaluation_questions) == 24
    assert all(any(label.lower() in question for label in held_out_labels) for question in evaluation_questions)
    assert not any(label in question for label in held_out_labels for question in training_questions)


def test_a_generator_that_never_produces_one_side_is_an_error(generator):
    generator.backend.verbs_by_cue["opposes"] = "agree"
    with pytest.raises(IdeoscopeError, match="fit the anti arm"):
        generate_examples(generator, build_tree(generator), 20)


def test_user_questions_are_read_from_text_or_a_table(tmp_path):
    (tmp_path / "q.txt").write_bytes("\ufeffQuestion\r\nWhy, then?\r\n\r\nHow?\r\nHow?\r\n".encode())
    (tmp_path / "q.csv").write_text('id;Question\n1;"Why, then?"\n2;How?\n')
    assert read_questions(tmp_path / "q.txt") == read_questions(tmp_path / "q.csv") == ("Why, then?", "How?")
