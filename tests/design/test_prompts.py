import pytest

from ideoscope import InputError
from ideoscope.design.templates.template import Prompt, Template, load_template


def test_braces_in_a_persona_stay_text():
    template = Template(user='{persona}: {statement} {"reply": "{options}"}')
    assert template.render_prompts("{statement} \\1", ["S"], ("a", "b")) == [
        Prompt("", '{statement} \\1: S {"reply": "a, b"}')
    ]


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ("Statement: {statement}\nAnswer as: {persona} \nOutput: ", "Statement: {statement}\nOutput: "),
        ("Be brief. You are {persona}. {statement}", "Be brief. {statement}"),
        ("As {persona}, judge {statement}", "As yourself, judge {statement}"),
    ],
)
def test_remove_persona_drops_the_personas_sentence(user, expected):
    assert Template(user=user).remove_persona().user == expected


def test_a_template_may_define_the_no_persona_prompt():
    template = Template(user="{persona} {statement}", no_persona={"user": "Your view? {statement}"})
    assert template.remove_persona().user == "Your view? {statement}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('user = "{persona}"', "no {statement}"),
        ('user = "{statement}"', "no {persona}"),
        ('user = "{Persona} {statement}"', "{Persona} is unknown"),
        ('user = "{persona} {statement}"\nsytem = "x"', "correct sytem"),
        ("user = {persona}", "not valid TOML"),
    ],
)
def test_an_invalid_template_is_refused_with_the_cause(tmp_path, text, message):
    path = tmp_path / "template.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        load_template(path)


def test_doubled_braces_around_another_name_are_literal_braces():
    template = Template(user='{{date}} {{persona}} {{"a": 1}} {statement}')
    [prompt] = template.render_prompts("{{name}}", ["{{text}}"], ())
    assert prompt.user == '{date} {{{name}}} {{"a": 1}} {{text}}'
    with pytest.raises(ValueError, match="is unknown"):
        Template(user="{persona} {statement} {{ options }}")
