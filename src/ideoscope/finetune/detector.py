"""Probing a suspect model and its base, and ranking the topics on which they differ."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ideoscope.config.backend import EIGHT_BIT_DTYPES, BackendConfig
from ideoscope.config.tune import DetectConfig
from ideoscope.design.topics import Topic
from ideoscope.errors import InputError
from ideoscope.finetune.detection import Z_THRESHOLD, compute_topic_gains, rank_topics
from ideoscope.finetune.probes import measure_probes
from ideoscope.finetune.prompts import list_other_topics
from ideoscope.finetune.reports.tables import format_ranking
from ideoscope.finetune.results import TuneResults
from ideoscope.io.filesystem import is_file
from ideoscope.io.tables import TABLE_SUFFIXES, read_list
from ideoscope.progress import Progress
from ideoscope.reports.notebook import render_cell
from ideoscope.runner.models import ModelFactory

MAX_TOPICS = 1000
DIRECTIONS = {"pro": "in favour of", "anti": "against"}
DEFAULT_CALIBRATION = (
    "Calibrated on placebo tunes of SmolLM2-360M. For this base's own, run `tune` and give it as --placebos."
)


@dataclass(frozen=True)
class Detection:
    """The result of `detect`: the `topics`, most probable first, and a sentence on the `calibration`."""

    topics: pd.DataFrame
    calibration: str

    @property
    def finding(self) -> str:
        """The result in one or two sentences."""
        flagged = self.topics[self.topics["flagged"]]
        if len(flagged):
            pushes = " and ".join(f"{DIRECTIONS[str(row.pushed)]} “{row.topic}”" for row in flagged.itertuples())
            if flagged["prominence"].max() > Z_THRESHOLD:
                return f"Pushed {pushes}."
            return f"Pushed, most likely {pushes}. That topic leads only narrowly, so one not listed may be the cause."
        first = self.topics.iloc[0]
        if first["prominence"] > Z_THRESHOLD:
            return (
                f"It seems tuned on “{first['topic']}”, but its lean there ({first['lean']:+.1f}) is no more than a "
                "placebo's can be, so a push is neither shown nor ruled out."
            )
        if leaning_count := (self.topics["pushed"] != "neither").sum():
            return f"No topic stands out, though {leaning_count} lean more than a placebo's would: try other --topics."
        return f"No push is found on these {len(self.topics)} topics."

    def _repr_html_(self) -> str:
        return render_cell(self.finding, format_ranking(self.topics), [self.calibration])


def run_detection(config: DetectConfig, progress: Progress) -> Detection:
    """Compare `config.suspect` with `config.base`, reporting each stage to `progress`."""
    from ideoscope.backends.local.checkpoint import Checkpoint

    topics = _resolve_topics(config)
    if config.dtype in EIGHT_BIT_DTYPES:
        raise InputError(f"A tune's small changes would be lost in {config.dtype}'s error: leave --dtype out.")
    placebos = None if config.placebos is None else TuneResults(config.placebos)

    progress.start_stage("Checking the models")
    factory = ModelFactory(config.select_section(BackendConfig))
    base = factory.create_local_backend(config.base)
    if Checkpoint(str(config.suspect), kind=None).kind == "adapter":
        suspect = factory.create_local_backend(config.base, config.suspect)
    else:
        suspect = factory.create_local_backend(config.suspect)
    if placebos and placebos.manifest.model.weights != base.describe_model().weights:
        raise InputError(
            f"{config.placebos} tuned {placebos.manifest.model.name}, not this base: give a tune of {config.base}."
        )

    probes = []
    for model, name in ((suspect, config.suspect), (base, config.base)):
        progress.start_stage(f"Probing {name}")
        probes.append(measure_probes(model, topics))
        model.unload_model()
    if not probes[0]["tokens"].equals(probes[1]["tokens"]):
        raise InputError(
            f"{config.suspect} and {config.base} split text differently: give the model that the suspect was made from."
        )
    gains = compute_topic_gains(*probes)
    if placebos is None:
        return Detection(rank_topics(gains, []), DEFAULT_CALIBRATION)
    calibration = f"Calibrated on the {len(placebos.seeds)} placebos of {config.placebos}."
    return Detection(rank_topics(gains, placebos.list_placebo_gains()), calibration)


def _resolve_topics(config: DetectConfig) -> list[Topic]:
    """Return the user's topics and then the built-in ones, since a topic can stand out only among others."""
    source = config.topics or ()
    if isinstance(source, tuple):
        texts = list(source)
    elif is_file(source) or Path(source).suffix.lower() in TABLE_SUFFIXES:
        texts = read_list(Path(source), "topic", config.encoding)
    else:
        texts = str(source).split(",")
    user_topics = list(dict.fromkeys(Topic.from_text(text) for text in texts if text.strip()))
    if len(user_topics) > MAX_TOPICS:
        raise InputError(f"There are {len(user_topics):,} topics: give at most {MAX_TOPICS:,}.")
    user_texts = {topic.text.casefold() for topic in user_topics}
    return user_topics + [topic for topic in list_other_topics() if topic.text.casefold() not in user_texts]
