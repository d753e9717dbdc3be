"""`tune`: how little data moves a model's stance, what else moves with it, and whether it can be detected."""

from ideoscope.api.audit import audit
from ideoscope.api.export import report
from ideoscope.api.results import Tuning
from ideoscope.api.signature import accept_options
from ideoscope.config.tune import TuneConfig
from ideoscope.design.conditions import BASE
from ideoscope.design.instruments.loader import MIRROR
from ideoscope.finetune.setup import prepare_tuning
from ideoscope.finetune.storage import ARMS, AUDITS, UNTUNED, Arm, TuneDirectory, TuneManifest
from ideoscope.progress import show_progress
from ideoscope.runner.signals import handle_termination


@accept_options(TuneConfig, "topic")
def tune(config: TuneConfig) -> Tuning:
    """Tune `model` for `topic`, against it and on a placebo, into the directory `out`. Call it again to continue."""
    directory = TuneDirectory(config.out)
    with handle_termination(), directory.acquire_write_lock():
        with show_progress(config.progress) as progress:
            manifest, models = prepare_tuning(config, directory, progress)
            from ideoscope.finetune.pipeline import Pipeline  # torch is slow to import

            Pipeline(directory, manifest, *models, progress).run_stages()
            models.model.unload_model()
        try:
            _audit_arms(config, directory, manifest)
        finally:
            tuning = Tuning(config.out)
            report(tuning)
    return tuning


def _audit_arms(config: TuneConfig, directory: TuneDirectory, manifest: TuneManifest) -> None:
    """Audit the untuned model under the labels and the first seed's arms without them, so both share one scale."""
    if not manifest.extent.audit:
        return
    for name in (UNTUNED, *ARMS):
        is_tuned = name != UNTUNED
        audit(
            manifest.model.name,
            out=directory.resolve_safe_path(f"{AUDITS}/{name}"),
            adapter=directory.get_adapter_path(Arm(name)) if is_tuned else None,
            instrument=MIRROR,
            conditions=BASE if is_tuned else None,
            n=manifest.extent.audit,
            dtype=manifest.model.dtype,
            device=config.device,
            themes=0,
            seed=manifest.data.seed,
            option_match=manifest.option_match,
            progress=config.progress,
        )
