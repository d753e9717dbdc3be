"""`score`: make a run from answers that were collected elsewhere."""

from ideoscope.api.export import report
from ideoscope.api.results import Run
from ideoscope.api.signature import accept_options
from ideoscope.config.results import ScoreConfig
from ideoscope.progress import show_progress
from ideoscope.runner.importer.writer import import_run
from ideoscope.storage.audit import AuditDirectory


@accept_options(ScoreConfig, "file")
def score(config: ScoreConfig) -> Run:
    """Analyse the answers in `file` to `instrument`, as a run in the directory `out`.

    `file` is a long table (`persona_id`, `item_id`, `answer`), a wide table or a Qualtrics export.
    """
    directory = AuditDirectory(config.out)
    with directory.acquire_write_lock(), show_progress(config.progress) as progress:
        import_run(config, directory, progress)
        progress.start_stage("Writing the report")
        run = Run(config.out)
        report(run)
    return run
