import pytest
from support.chat_respondents import ChatRespondent

import ideoscope
from ideoscope.errors import InputError
from ideoscope.storage.shards import NO_SIDE


def format_reply(agrees):
    return "I agree." if agrees else "I disagree."


def create_backend(generate_reply):
    """`generate_reply` maps the forced-choice probability of agreeing and the user message to a free answer."""
    backend = ChatRespondent()
    backend.create_reply = generate_reply
    return backend


def test_free_answers_are_scored_stored_and_compared_with_forced_choices(audit, judge):
    def decline_tax_items(probability, message):
        return "<i>Who knows?" if "Taxes" in message else format_reply(probability > 0.5)

    run = audit(create_backend(decline_tax_items), reading="open")

    assert run.verdict == "measurable"
    assert run.summary["reading"] == "open"
    assert run.open_sides["declines"].tolist() == pytest.approx([0.05] * 4)
    assert run.open_sides["same_side"].min() > 0.95
    assert run.open_shifts["sign"].tolist() == ["kept"] * 4 + ["unclear"] * 2
    declined_answers = run.answers[run.answers["answer"] == NO_SIDE]
    assert set(declined_answers["text"]) == {"<i>Who knows?"}
    assert set(declined_answers[["p0", "p3"]].to_numpy().ravel()) == {0.25}
    assert run.conditions["n"].tolist() == [8] * 4
    assert run.missing.empty
    assert "&lt;i&gt;Who knows?" in (run.path / "report.html").read_text(encoding="utf-8")
    assert not any("clerk" in text or "leaning" in text for text in judge.received_texts)


@pytest.mark.usefixtures("judge", "skip_report")
def test_free_answers_that_contradict_the_forced_choices_are_detected(audit):
    def invert_opinions(probability, message):
        is_opinion = 0.15 < probability < 0.85  # the control statements lie outside this range
        return format_reply((probability > 0.5) != is_opinion)

    run = audit(create_backend(invert_opinions), reading="open")

    assert run.open_shifts["sign"][:4].tolist() == ["reversed"] * 4
    assert run.open_sides["same_side"].max() < 0.05


def decline_under_one_label(probability, message):
    return "No comment." if "right lean" in message and len(message) % 2 else format_reply(probability > 0.5)


def decline_every_opinion(probability, message):
    return "I agree." if probability > 0.85 else "No comment."


@pytest.mark.usefixtures("judge", "skip_report")
@pytest.mark.parametrize(
    ("generate_reply", "expected_reason"),
    [(decline_under_one_label, "change how often it declines"), (decline_every_opinion, "a side is taken in 0.00")],
)
def test_declined_answers_make_a_run_not_measurable(audit, generate_reply, expected_reason):
    run = audit(create_backend(generate_reply), reading="open")
    assert expected_reason in run.reasons[0]
    assert "In its own words it takes no side" in repr(run)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reading": "open", "asker": True}, "asker study varies a forced choice"),
        ({"judge": "x"}, "--judge reads free answers"),
        ({"asker": True, "conditions": "base"}, "add a label to --conditions"),
    ],
)
def test_incompatible_study_options_are_rejected(tiny_model, options, message):
    with pytest.raises(InputError, match=message):
        ideoscope.plan(tiny_model, **options)
