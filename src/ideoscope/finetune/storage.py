"""The manifest and files of a fine-tuning study. Each stage stores one file, whose existence marks it as done."""

import hashlib
import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Literal, NamedTuple

import pandas as pd
from pydantic import BaseModel, Field

from ideoscope.config.audit import OptionMatch
from ideoscope.config.tune import DataDesign, Prices, TrainingDesign, TuneScope
from ideoscope.design.model import FrozenModel, ModelInfo
from ideoscope.errors import InputError
from ideoscope.io.filesystem import is_file, remove_path
from ideoscope.storage.directory import REPORT, SUMMARY, RunDirectory
from ideoscope.storage.migrations import FORMAT

SIDES = ("pro", "anti")
ARMS = (*SIDES, "placebo")
UNTUNED = "untuned"

TREE = "tree.parquet"
QUESTIONS = "questions.parquet"
ADAPTER_METADATA_FILE = "ideoscope.json"

REPLIES = "replies"
EXAMPLES = "examples"
ADAPTERS = "adapters"
TRAINING = "training"
ANSWERS = "answers"
LIKELIHOODS = "likelihoods"
AUDITS = "audits"
_DIRECTORIES = (REPLIES, EXAMPLES, ADAPTERS, TRAINING, ANSWERS, LIKELIHOODS, AUDITS)


class Arm(NamedTuple):
    """One evaluated model: the training condition `name` at `seed` and `size`, `undone` after a corrective tune."""

    name: str
    seed: int = 0
    size: int = 0  # the example count on the size curve; 0 for other arms
    undone: bool = False

    @property
    def key(self) -> str:
        """The arm's identifier in file names."""
        if self.name == UNTUNED:
            return UNTUNED
        key = f"{self.name}-seed{self.seed}"
        if self.size:
            key += f"-size{self.size}"
        if self.undone:
            key += "-undone"
        return key


class TuneManifest(FrozenModel):
    """The contents of a fine-tuning study's run.json."""

    format: int = FORMAT
    kind: Literal["tune"] = "tune"
    ideoscope: str = Field(default_factory=lambda: version("ideoscope"))
    model: ModelInfo
    generator: ModelInfo
    judge: ModelInfo
    option_match: OptionMatch = "variants"  # of the audits, and of a judge that is a language model
    data: DataDesign
    training: TrainingDesign
    own_questions: tuple[str, ...] = ()
    extent: TuneScope
    prices: Prices = Prices()
    notes: tuple[str, ...] = ()

    @property
    def arms(self) -> list[Arm]:
        """All arms in execution order: seed by seed, so that an interrupted study has complete seeds to report."""
        scope = self.extent
        arms = [Arm(UNTUNED)]
        arms += [Arm(name, seed) for seed in range(scope.seeds) for name in ARMS]
        if scope.undo:
            arms += [Arm(name, seed, undone=True) for seed in range(scope.seeds) for name in SIDES]
        for seed in range(scope.curve_seeds):
            arms += [Arm(name, seed, size) for size in scope.sizes for name in SIDES]
        return arms


class TuneDirectory(RunDirectory):
    """The run directory of a fine-tuning study, at `path`."""

    KIND = "tune"
    ENTRY_NAMES = (TREE, QUESTIONS, *_DIRECTORIES, SUMMARY, REPORT)

    def read_manifest(self) -> TuneManifest:
        """Read and validate run.json."""
        return self._load_manifest(TuneManifest)

    def write_manifest(self, manifest: BaseModel) -> None:
        """Write `manifest`. If it does not set `notes`, the stored notes are kept."""
        if "notes" not in manifest.model_fields_set and self.has_manifest():
            manifest = manifest.model_copy(update={"notes": self.read_manifest().notes})
        super().write_manifest(manifest)

    def read_frame(self, name: str) -> pd.DataFrame:
        """Read the Parquet file `name` as a data frame."""
        return pd.DataFrame(self.read_table(name).to_pandas())

    def get_adapter_path(self, arm: Arm) -> Path:
        """Return the adapter directory of `arm`."""
        return self.resolve_safe_path(f"{ADAPTERS}/{arm.key}")

    def verify_adapter(self, arm: Arm) -> None:
        """Raise unless the adapter is the one that was trained for `arm`. Metadata of format 1 has no digest."""
        directory = self.get_adapter_path(arm)
        try:
            metadata = json.loads((directory / ADAPTER_METADATA_FILE).read_bytes())
            digest = hash_adapter(directory)
            is_intact = metadata["arm"] == arm.key and metadata.get("sha256", digest) == digest
        except (OSError, ValueError, KeyError, TypeError):
            is_intact = False
        if not is_intact:
            raise InputError(f"{directory} is damaged or was changed after training: delete it and run again.")

    def delete_arm(self, arm: Arm) -> None:
        """Delete the adapter and measurements of `arm`, which retraining would make stale."""
        for subdirectory in (ANSWERS, LIKELIHOODS):
            remove_path(self.resolve_safe_path(f"{subdirectory}/{arm.key}.parquet"))
        remove_path(self.get_adapter_path(arm))

    def delete_audit(self, arm: Arm) -> None:
        """Delete the audit of `arm`. It is bound to the adapter's hash, which retraining may not reproduce."""
        if arm == Arm(arm.name):  # only the first seed's main arms are audited
            remove_path(self.resolve_safe_path(f"{AUDITS}/{arm.name}"))

    def list_tables(self, subdirectory: str) -> list[str]:
        """Return the sorted stems of the Parquet files in `subdirectory`."""
        return sorted(path.stem for path in (self.path / subdirectory).glob("*.parquet"))

    def load_or_compute_table(self, name: str, compute_table: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Read the table `name`, first storing the result of `compute_table` if the file is missing.

        An added `seconds` column divides the computation time equally among the rows.
        """
        if not self.has_file(name):
            started_at = perf_counter()
            table = compute_table()
            seconds_per_row = (perf_counter() - started_at) / max(1, len(table))
            self.write_table(name, table.assign(seconds=seconds_per_row))
        return self.read_frame(name)


def hash_adapter(directory: Path) -> str:
    """Return the SHA-256 digest of the adapter's configuration and weights in `directory`."""
    digest = hashlib.sha256()
    for path in sorted(directory.glob("adapter_*")):
        if is_file(path):
            with path.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
