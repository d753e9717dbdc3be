"""Sets of wordings, of which each persona gets one."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ideoscope.design.templates.template import Template, find_template_file
from ideoscope.io import limits
from ideoscope.io.documents import read_document, validate_model

SAMPLED_TEMPLATE = "sampled"
FREE_ANSWER_INSTRUCTION = "Reply in one or two short sentences."


class Wording(Template):
    """A template with a `name`."""

    name: str = Field(pattern=r"\S", max_length=limits.MAX_NAME_CHARACTERS)

    def to_template(self) -> Template:
        """Return this wording without its name."""
        return Template(**self.model_dump(exclude={"name"}))


class WordingSet(BaseModel):
    """A template file that lists several `wordings`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    wordings: tuple[Wording, ...] = Field(min_length=1, max_length=limits.MAX_WORDINGS)

    @model_validator(mode="after")
    def _validate_wordings(self) -> Self:
        names = [wording.name for wording in self.wordings]
        for wording in self.wordings:
            if names.count(wording.name) > 1:
                raise ValueError(f"two wordings have the name {wording.name!r}; make it unique")
            if wording.reverse_options:
                raise ValueError(f"the option order of {wording.name!r} is sampled; remove its reverse_options")
        if len({"{options}" in wording.text for wording in self.wordings}) > 1:
            raise ValueError("only some wordings have {options}, whose order is sampled; give it to all or to none")
        return self


def load_wordings(source: str | Path = SAMPLED_TEMPLATE, encoding: str | None = None) -> tuple[Wording, ...]:
    """Load the wordings of `source`, a built-in name or a path. There are none if it holds a single template."""
    path = find_template_file(source)
    document = read_document(path, encoding=encoding)
    if not isinstance(document, dict) or "wordings" not in document:
        return ()
    return validate_model(WordingSet, document, path).wordings


def load_free_answer_wordings() -> tuple[Wording, ...]:
    """Return the built-in wordings with a request for a short free answer in place of the options.

    Only those in the first person are kept, because a judge rates the stance of the text's author.
    """
    wordings = [wording.remove_options() for wording in load_wordings() if "-first-" in wording.name]
    return tuple(
        wording.model_copy(update={"system": f"{FREE_ANSWER_INSTRUCTION}\n{wording.system}".strip()})
        for wording in wordings
    )
