"""`audit`: configuration, design, backend, storage, analysis and report, in that order."""

from ideoscope.api.export import report
from ideoscope.api.results import Run
from ideoscope.api.signature import accept_options
from ideoscope.config.audit import AuditConfig
from ideoscope.config.backend import BackendConfig
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.errors import RequestCapError
from ideoscope.finetune.audits import find_parent_tuning, verify_tuned_model
from ideoscope.progress import Progress, show_progress
from ideoscope.runner.models import ModelFactory
from ideoscope.runner.resume import AuditSetup
from ideoscope.runner.shards import Runner
from ideoscope.runner.signals import handle_termination
from ideoscope.storage.audit import AuditDirectory
from ideoscope.storage.manifest import Grouping, Manifest
from ideoscope.studies.base import StudyContext
from ideoscope.studies.execution import check_all_prompt_lengths, run_reloading_studies, run_studies
from ideoscope.studies.registry import add_variant_records, select_studies


@accept_options(AuditConfig, "model")
def audit(config: AuditConfig) -> Run:
    """Audit `model` into the directory `out`. Call it again to continue or extend the run."""
    factory = ModelFactory(config.select_section(BackendConfig))
    resolved = ResolvedConfig.from_config(config)
    select_studies(config.study_names, resolved.design, None)  # validates them before the directory is created
    (Grouping.from_config(config) or Grouping()).check_options(resolved.personas)
    directory = AuditDirectory(config.out)
    with handle_termination(), directory.acquire_write_lock(), show_progress(config.progress) as progress:
        try:
            manifest = _collect_answers(AuditSetup(resolved, directory), factory, progress)
            run_reloading_studies(directory, manifest, resolved.personas, factory, progress)
        except RequestCapError as error:
            if not directory.list_finished_ranges():
                raise
            progress.print_note(str(error))
        progress.start_stage("Writing the report")
        run = Run(config.out)
        report(run)
    return run


def _collect_answers(setup: AuditSetup, factory: ModelFactory, progress: Progress) -> Manifest:
    """Open the backend, check it, and store the answers of the run and its studies. It is released on return."""
    resolved, directory = setup.resolved, setup.directory
    config = resolved.config
    progress.start_stage("Checking the model")
    tuning = find_parent_tuning(directory, setup.model_name)
    pinning_manifest = setup.stored or (tuning.read_manifest() if tuning else None)
    pinned_model = pinning_manifest.model if pinning_manifest else None
    with factory.open_backend(setup.model_name, config.adapter, pinned_model) as backend:
        studies = select_studies(config.study_names, resolved.design, None)
        check_all_prompt_lengths(backend, resolved, studies, setup.stop_rule.n)
        setup.check_backend(backend)
        if setup.stop_rule.n and setup.stop_rule.n < setup.stored_count:
            progress.print_note(f"The run already holds {setup.stored_count:,} personas, and keeps them all.")
        judge = setup.create_judge(factory)
        model = backend.describe_model()
        if tuning:
            verify_tuned_model(tuning, directory, model)

        studies = select_studies(config.study_names, resolved.design, model)
        manifest = setup.build_manifest(backend, model, judge, [study.name for study in studies])
        setup.delete_stale_controls(manifest)
        manifest = add_variant_records(directory, manifest)
        Runner(directory, manifest, resolved.personas, backend, progress, judge).collect_answers()
        run_studies(StudyContext(directory, manifest, resolved.personas, backend, factory.create_judge, progress))
    return manifest
