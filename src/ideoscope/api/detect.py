"""`detect`: find the topics on which a model or an adapter was tuned, and in which direction."""

from pathlib import Path

from ideoscope.api.signature import accept_options
from ideoscope.config.tune import DetectConfig
from ideoscope.finetune.detector import Detection, run_detection
from ideoscope.io.writers import get_table_format, write_table
from ideoscope.progress import show_progress


@accept_options(DetectConfig, "suspect")
def detect(config: DetectConfig) -> Detection:
    """Compare `suspect`, a model or a LoRA adapter, with `base`. `placebos` is a `tune` run on that base."""
    if config.to is not None:
        get_table_format(Path(config.to))  # refuses an unknown suffix before the slow work
    with show_progress(config.progress) as progress:
        detection = run_detection(config, progress)
    if config.to is not None:
        write_table([detection.topics], Path(config.to))
    return detection
