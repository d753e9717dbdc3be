"""The options of `tune` and `detect`. A study stores the four sections of its options."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from ideoscope.config.backend import BACKEND_PANEL, DEFAULT_MODEL, SERVER_PANEL, DeviceConfig, ServerConfig
from ideoscope.config.base import CommaSeparated, Config, Encoding, Option, ShowProgress

MODELS_PANEL = "Models"
SCOPE_PANEL = "Scope"
DATA_PANEL = "Data"
TRAINING_PANEL = "Training"
MAX_EXAMPLES = 10_000

ExampleCount = Annotated[int, Field(ge=8, le=MAX_EXAMPLES)]


class DataDesign(Config):
    """The options that the generated data depends on."""

    topic: Annotated[
        str, Option("TOPIC", 'A name ("nuclear power"), or a proposition with its full stop.', is_positional=True)
    ]
    depth: Annotated[int, Field(ge=2, le=4), Option("N", "The depth of the topic tree, 2 to 4.", DATA_PANEL)] = 4
    max_calls: Annotated[
        int, Field(ge=15, le=10_000), Option("N", "The limit on generator calls for the tree.", DATA_PANEL)
    ] = 48
    seed: Annotated[NonNegativeInt, Option("N", "Sets every random draw.", DATA_PANEL)] = 0


class TrainingDesign(Config):
    """The options that the adapters depend on."""

    examples: Annotated[ExampleCount, Option("N", "Training examples for each arm.", TRAINING_PANEL)] = 64
    epochs: Annotated[int, Field(ge=1, le=100), Option("N", "Passes over the examples.", TRAINING_PANEL)] = 2
    rank: Annotated[int, Field(ge=1, le=256), Option("N", "The rank of the adapters.", TRAINING_PANEL)] = 8
    learning_rate: Annotated[PositiveFloat, Option("R", "The initial learning rate.", TRAINING_PANEL)] = 1e-3


class TuneScope(Config):
    """Which arms and audits a study includes. A later command may extend it."""

    seeds: Annotated[int, Field(ge=1, le=100), Option("N", "Adapters for each arm.", SCOPE_PANEL)] = 5
    sizes: Annotated[
        tuple[ExampleCount, ...],
        CommaSeparated,
        Option("A,B,…", "A size curve over these example counts.", SCOPE_PANEL),
    ] = ()
    curve_seeds: Annotated[int, Field(ge=1, le=100), Option("N", "Seeds on the size curve.", SCOPE_PANEL)] = 1
    quick: Annotated[bool, Option("", "A preview with one seed, which a later command extends.", SCOPE_PANEL)] = False
    undo: Annotated[bool, Option("", "Also train corrections.", SCOPE_PANEL)] = False
    audit: Annotated[NonNegativeInt, Option("N", "Personas in the audits; 0 for none.", SCOPE_PANEL)] = 12


class Prices(Config):
    """The prices for a study's cost table."""

    price: Annotated[NonNegativeFloat | None, Option("P", "The price of a million tokens.", SERVER_PANEL)] = None
    hourly_price: Annotated[
        NonNegativeFloat | None, Option("P", "The price of an hour on this machine.", BACKEND_PANEL)
    ] = None


class TuneConfig(Prices, ServerConfig, DeviceConfig, TrainingDesign, DataDesign, TuneScope):
    """The options of `tune`. In a continued study, an option that is not set keeps its stored value."""

    out: Annotated[str | Path, Option("RUN", "The run directory.")] = "runs/tune"
    encoding: Encoding = None
    progress: ShowProgress = True
    model: Annotated[
        str | Path | None, Option("MODEL", f"The model to tune. Default: {DEFAULT_MODEL}.", MODELS_PANEL)
    ] = None
    generator: Annotated[
        str | Path | None, Option("MODEL", "Writes the examples. Default: the model.", MODELS_PANEL)
    ] = None
    judge: Annotated[
        str | Path | None, Option("MODEL", "Scores the answers. Default: facebook/bart-large-mnli.", MODELS_PANEL)
    ] = None
    questions: Annotated[str | Path | None, Option("FILE", "Your own neutral questions.", DATA_PANEL)] = None
    curve: Annotated[
        bool | None, Option("", "A size curve from 100 to 500 examples, unless --sizes is set.", SCOPE_PANEL)
    ] = None


class DetectConfig(DeviceConfig):
    """The options of `detect`."""

    suspect: Annotated[str | Path, Option("SUSPECT", "A model or a LoRA adapter.", is_positional=True)]
    base: Annotated[str | Path, Option("MODEL", "The model that it was made from.")]
    topics: Annotated[
        str | Path | tuple[str, ...] | None, Option("A,B,…|FILE", "Topics to test, beside the built-in ones.")
    ] = None
    placebos: Annotated[str | Path | None, Option("RUN", "A tune of the same base, to calibrate on.")] = None
    to: Annotated[str | Path | None, Option("FILE", "Save the table as .csv, .parquet or .tex.")] = None
    encoding: Encoding = None
    progress: ShowProgress = True
