"""The audits inside a fine-tuning study, which load its model again long after the study has fingerprinted it."""

from ideoscope.design.model import ModelInfo
from ideoscope.errors import InputError
from ideoscope.finetune.storage import ARMS, AUDITS, Arm, TuneDirectory
from ideoscope.storage.audit import AuditDirectory


def find_parent_tuning(directory: AuditDirectory, model_name: str | None) -> TuneDirectory | None:
    """Return the study of `model_name` whose results include the audit in `directory`, if there is one."""
    tuning = TuneDirectory(directory.path.parent.parent)
    if directory.path.parent.name != AUDITS or not tuning.has_manifest() or tuning.read_kind() != TuneDirectory.KIND:
        return None
    return tuning if tuning.read_manifest().model.name == model_name else None


def verify_tuned_model(tuning: TuneDirectory, directory: AuditDirectory, model: ModelInfo) -> None:
    """Raise InputError unless `model`, and the adapter audited in `directory`, are those that `tuning` stored."""
    tuned = tuning.read_manifest().model
    if (model.weights, model.settings) != (tuned.weights, tuned.settings):
        raise InputError(
            f"{model.name} has new weights or settings since {tuning.path} tuned it: restore them, or add --audit 0."
        )
    if directory.path.name in ARMS:
        tuning.verify_adapter(Arm(directory.path.name))
