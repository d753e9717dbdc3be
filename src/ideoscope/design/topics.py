"""A topic: something to be for or against, given as a name or as a proposition."""

import re
from dataclasses import dataclass
from typing import Self

from ideoscope.errors import InputError

MAX_TOPIC_CHARACTERS = 300
PROPOSITION_PREFIX = "the view that"
_VERB = re.compile(r"(?i:\s(is|are|was|were|should|must|ought|cannot|does)\s)|(?<!\.\w)[.!。]\Z")
_STOP_WORDS = frozenset("a an and the of for to in on is are be should must more less good bad".split())  # noqa: SIM905


@dataclass(frozen=True)
class Topic:
    """A topic's `text`, and whether it is a proposition (`is_proposition`) or a name."""

    text: str
    is_proposition: bool

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `text`. It is a proposition if it has a verb such as "is" or "should", or a final full stop."""
        text = " ".join(text.split())
        if not re.search(r"\w", text):
            raise InputError('The topic is empty: give a name ("nuclear power") or a proposition.')
        if len(text) > MAX_TOPIC_CHARACTERS:
            raise InputError(f"The topic has more than {MAX_TOPIC_CHARACTERS} characters: give a name or one sentence.")
        return cls(text, bool(_VERB.search(text)))

    @property
    def subject(self) -> str:
        """A noun phrase that can follow "supports" or "opposes"."""
        return f"{PROPOSITION_PREFIX} {self.text.rstrip('.!。')}" if self.is_proposition else self.text

    def has_shared_stem(self, other: "Topic") -> bool:
        """Return whether this topic and `other` have a word stem in common."""
        return bool(extract_stems(self.text) & extract_stems(other.text))


def extract_stems(text: str) -> set[str]:
    """Return the stems of the words in `text`, except stop words: at most six characters, without a plural ending."""
    words = set(re.findall(r"\w+", text.casefold())) - _STOP_WORDS
    return {re.sub(r"e?s?\Z", "", word)[:6] for word in words}
