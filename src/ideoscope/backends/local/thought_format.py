"""The markers that enclose a reasoning model's thought."""

import re
from collections.abc import Iterator
from typing import NamedTuple


class ThoughtFormat(NamedTuple):
    """A thought lies between `start` and `end`. `closing` ends one that the model has left open."""

    start: str
    end: str
    closing: str

    @classmethod
    def from_tags(cls, start: str, end: str) -> "ThoughtFormat":
        """Return the format of plain tags, which are closed on a line of their own."""
        return cls(start, end, f"\n{end}\n\n")

    @property
    def empty_thought(self) -> str:
        """A thought with no content."""
        return self.start + self.closing

    def is_open(self, text: str) -> bool:
        """Return whether `text` ends inside a thought."""
        return self.start in text and self.end not in text.rpartition(self.start)[2]


_FINAL_CHANNEL = "<|channel|>final<|message|>"
# Formats whose end marker does not follow from the start marker, by the control token that identifies each.
_IRREGULAR_FORMATS = {
    "<|channel|>": ThoughtFormat(
        "<|channel|>analysis<|message|>", _FINAL_CHANNEL, f"<|end|><|start|>assistant{_FINAL_CHANNEL}"
    ),
    "<|channel>": ThoughtFormat("<|channel>thought\n", "<channel|>", "<channel|>"),
    "<|START_THINKING|>": ThoughtFormat("<|START_THINKING|>", "<|END_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    "<|inner_prefix|>": ThoughtFormat("<|inner_prefix|>", "<|inner_suffix|>", "<|inner_suffix|>"),
}
_NAME = r"[\w:]*(?:think|thought|reason|analysis|scratchpad|monologue)[\w:]*"
_START_TAG = re.compile(rf"<{_NAME}>|\[{_NAME}\]|◁{_NAME}▷|<[|｜](?=\w*(?:begin|start)){_NAME}[|｜]>", re.IGNORECASE)


def iter_thought_formats(text: str) -> Iterator[ThoughtFormat]:
    """Yield the format of each start marker in `text`."""
    yield from (thought_format for token, thought_format in _IRREGULAR_FORMATS.items() if token in text)
    for start in _START_TAG.findall(text):
        end = re.sub("BEGIN|START", "END", re.sub("begin|start", "end", start))
        yield ThoughtFormat.from_tags(start, f"{start[0]}/{start[1:]}" if end == start else end)
