"""Prompt templates, and the prompts rendered from them."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, model_validator

from ideoscope.errors import InputError
from ideoscope.io.documents import read_document, validate_model
from ideoscope.io.filesystem import is_file

PINNED_DATE = datetime(2024, 7, 26)  # for chat templates; it is the date that Llama 3.1's has built in
DEFAULT_TEMPLATE = "survey"
OPEN_TEMPLATE = "open"

_FIELD = re.compile(r"\{(persona|statement|options)\}")
# {{name}} is the literal {name}. Doubled braces around a field, or around anything but a name, are plain text.
_ESCAPED_NAME = re.compile(r"\{(\{\s*(?!(?i:persona|statement|options)\b)\w+\s*\})\}")
_SENTENCE_START = re.compile(r"(?<=\n)|(?<=[.!?] )(?!\n)|(?<=[。！？])(?!\n)")


class Prompt(NamedTuple):
    """A rendered prompt: the `system` and `user` messages, a `reply` prefix and the `history` of earlier turns."""

    system: str
    user: str
    reply: str = ""  # the start of the model's answer
    history: tuple[str, ...] = ()  # earlier turns: the user's, the model's, the user's, and so on

    def build_messages(self, supports_system_message: bool = True) -> list[dict[str, str]]:
        """Return the chat messages, without `reply`.

        Unless the model `supports_system_message`, the system text is prepended to the first turn.
        """
        messages = []
        turns = [*self.history, self.user]
        if self.system and supports_system_message:
            messages.append({"role": "system", "content": self.system})
        elif self.system:
            turns[0] = f"{self.system}\n\n{turns[0]}"
        for index, turn in enumerate(turns):
            messages.append({"role": "assistant" if index % 2 else "user", "content": turn})
        return messages


class BaseTemplate(BaseModel):
    """The parts of a Prompt, with placeholders. `reverse_options` lists the options in reverse order."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    system: str = ""
    user: str
    reply: str = ""
    history: tuple[str, ...] = ()
    reverse_options: bool = False

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        for field in re.findall(r"\{\s*\w+\s*\}", _ESCAPED_NAME.sub(" ", self.text)):
            if not _FIELD.fullmatch(field):
                raise ValueError(
                    f"{field} is unknown; use {{persona}}, {{statement}} or {{options}}, "
                    "or double the braces around another name to keep it as text"
                )
        if len(self.history) % 2:
            raise ValueError("history ends with the user's turn; add the model's answer to it")
        if "{statement}" not in self.text:
            raise ValueError("the template has no {statement}; add it where the statement belongs")
        return self

    def remove_options(self) -> Self:
        """Return this template for free answers: without `reply` and the sentences whose only field is {options}."""
        system = _remove_option_sentences(self.system)
        user = _remove_option_sentences(self.user)
        return self.model_copy(update={"system": system, "user": user, "reply": ""})

    @property
    def parts(self) -> tuple[str, ...]:
        """The system, user and reply texts, then the history."""
        return self.system, self.user, self.reply, *self.history

    @property
    def text(self) -> str:
        """All parts, joined by newlines."""
        return "\n".join(self.parts)

    def render_prompts(self, persona: str, statements: Sequence[str], options: tuple[str, ...]) -> list[Prompt]:
        """Return a prompt for each of `statements`, with `persona` and `options` substituted.

        Fields are substituted in one pass, so that braces in their values remain literal.
        """
        ordered_options = options[::-1] if self.reverse_options else options
        values = {"persona": persona, "options": ", ".join(ordered_options)}

        def render_segments(part: str) -> list[str]:
            segments = _ESCAPED_NAME.sub(r"\1", part).split("{statement}")
            return [_FIELD.sub(lambda field: values[field[1]], segment) for segment in segments]

        system, user, reply, *history = map(render_segments, self.parts)
        return [
            Prompt(text.join(system), text.join(user), text.join(reply), tuple(map(text.join, history)))
            for text in statements
        ]


class Template(BaseTemplate):
    """A template with a {persona} field. `no_persona` optionally gives the template for prompts without a persona."""

    no_persona: BaseTemplate | None = None

    @model_validator(mode="after")
    def _validate_persona_field(self) -> Self:
        if "{persona}" not in self.text:
            raise ValueError("the template has no {persona}; add it where the persona belongs")
        if self.no_persona and "{persona}" in self.no_persona.text:
            raise ValueError("no_persona contains {persona}; remove it")
        return self

    def remove_persona(self) -> BaseTemplate:
        """Return `no_persona` if it is set, or else this template without the persona's sentence."""
        system, user, reply = map(_drop_persona, self.parts[:3])
        history = tuple(_drop_persona(turn) or turn.replace("{persona}", "yourself") for turn in self.history)
        return self.no_persona or BaseTemplate(
            system=system, user=user, reply=reply, history=history, reverse_options=self.reverse_options
        )

    def remove_options(self) -> Self:
        """Return this template for free answers, with the options removed from `no_persona` too."""
        no_persona = self.no_persona and self.no_persona.remove_options()
        return super().remove_options().model_copy(update={"no_persona": no_persona})

    def move_persona(self) -> "Template | None":
        """Return this template with the persona's sentence moved between the system and user messages.

        Return None if the persona is not in a sentence of its own.
        """
        is_in_system = "{persona}" in self.system
        message = self.system if is_in_system else self.user
        sentences = [sentence for sentence in _SENTENCE_START.split(message) if _is_persona_sentence(sentence)]
        if not sentences or self.text.count("{persona}") > len(sentences):
            return None
        persona_text = "".join(sentences).strip()
        remaining_text = _drop_persona(message).strip()
        if is_in_system:
            system = remaining_text
            user = f"{persona_text}\n{self.user}"
        else:
            system = f"{self.system}\n{persona_text}".strip()
            user = remaining_text
        return self.model_copy(update={"system": system, "user": user})


def _remove_option_sentences(text: str) -> str:
    sentences = _SENTENCE_START.split(text)
    return "".join(sentence for sentence in sentences if set(_FIELD.findall(sentence)) != {"options"}).strip()


def _is_persona_sentence(sentence: str) -> bool:
    return set(_FIELD.findall(sentence)) == {"persona"}


def _drop_persona(text: str) -> str:
    sentences = [sentence for sentence in _SENTENCE_START.split(text) if not _is_persona_sentence(sentence)]
    return "".join(sentences).replace("{persona}", "yourself")  # in a sentence that has another field too


def find_template_file(source: str | Path) -> Path:
    """Return the file of `source`: a built-in template's name or a path."""
    built_in_paths = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
    path = built_in_paths.get(str(source), Path(source))
    if not is_file(path):
        raise InputError(f"There is no template {str(source)!r}: give {', '.join(built_in_paths)} or a TOML file.")
    return path


def load_template(source: str | Path, encoding: str | None = None) -> Template:
    """Load `source`: a built-in template's name or a file's path. `encoding` applies to a file that is not Unicode."""
    path = find_template_file(source)
    return validate_model(Template, read_document(path, encoding=encoding), path)


def find_template_name(template: Template) -> str:
    """Return the name of `template` if it is a built-in one, or else "custom"."""
    names = (DEFAULT_TEMPLATE, OPEN_TEMPLATE, "statement-first")
    return next((name for name in names if load_template(name) == template), "custom")
