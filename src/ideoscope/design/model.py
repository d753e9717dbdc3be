"""The model under study: its identity, the options that it scores and the outcomes of a request."""

from enum import IntEnum
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, PositiveInt

from ideoscope.config.audit import OptionMatch
from ideoscope.config.backend import Thinking


class OptionSet(NamedTuple):
    """The options of a prompt, and the rule for which of their spellings count."""

    texts: tuple[str, ...]
    match: OptionMatch = "variants"


class FrozenModel(BaseModel):
    """An immutable record that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Status(IntEnum):
    """The outcome of a request. Only ANSWERED is scored, and only FAILED and NOT_ASKED are retried."""

    ANSWERED, REFUSED, UNPARSED, CUT_OFF, FAILED, NOT_ASKED = range(6)

    @property
    def label(self) -> str:
        return self.name.lower()


OUTCOMES = [status for status in Status if status != Status.NOT_ASKED]


class Server(FrozenModel):
    """How a server was asked."""

    url: str  # informational: a server may move
    reading: str
    served: str  # the model that its replies name
    fields: dict[str, Any]  # sent with every request


class ModelInfo(FrozenModel):
    """The model under study. Fingerprints identify it, so its directory may move; the names are informational."""

    name: str
    revision: str | None = None  # the hub's commit, to which a continued run keeps
    parameters: PositiveInt | None = None
    weights: str | None = None
    settings: str | None = None  # configuration, tokenizer and chat template
    adapter_name: str | None = None
    adapter: str | None = None
    dtype: str | None = None
    thinking: Thinking = "off"  # whether the options are read after a generated thought
    system_in_user_turn: bool = False  # the chat template rejects or drops a system message
    answers: str | None = None  # the fingerprint of imported answers
    server: Server | None = None

    @property
    def has_answer_status(self) -> bool:
        """Whether a request can fail, be refused or be cut off, so that each answer is stored with a Status."""
        return self.server is not None or self.thinking == "on"

    def list_differences(self, stored: "ModelInfo") -> list[str]:
        """Return a phrase for each way in which this model differs from `stored`."""
        if self.thinking != stored.thinking:
            return [f"--thinking (it was {stored.thinking})"]
        if self.server or stored.server:
            if not (self.server and stored.server):
                return [f"where the model runs (it was {stored.server.url if stored.server else 'local'})"]
            return select_differences(
                (f"the model (it was {stored.name})", self.name, stored.name),
                (f"the model served (it was {stored.server.served})", self.server.served, stored.server.served),
                ("the weights behind that name", self.weights, stored.weights),
                ("the settings that the server takes", self.server.fields, stored.server.fields),
            )
        if self.answers != stored.answers:
            return ["the answers"]
        if (self.weights or stored.weights, self.settings) != (stored.weights, stored.settings):
            if self.name != stored.name:
                return [f"the model (it was {stored.name})"]
            if self.settings == stored.settings:
                return [f"the weights of the model {self.name}"]
        return select_differences(
            ("the model's configuration, tokenizer or chat template", self.settings, stored.settings),
            (f"the adapter (it was {stored.adapter_name or 'none'})", self.adapter, stored.adapter),
            (f"the dtype (it was {stored.dtype})", self.dtype, stored.dtype),
        )


def select_differences(*comparisons: tuple[str, object, object]) -> list[str]:
    """Return the description of each of `comparisons`, given as (description, new, old), whose values differ."""
    return [description for description, new, old in comparisons if new != old]
