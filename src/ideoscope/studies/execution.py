"""Checking and running the studies of an audit."""

from collections.abc import Sequence

import pandas as pd

from ideoscope.backends.protocol import Backend
from ideoscope.backends.provider import Estimator
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.progress import Progress
from ideoscope.runner.lengths import check_prompt_lengths
from ideoscope.runner.models import ModelFactory
from ideoscope.storage.audit import AuditDirectory
from ideoscope.storage.manifest import Manifest
from ideoscope.studies.base import Study, StudyContext, compute_subsample_size
from ideoscope.studies.registry import get_studies


def check_all_prompt_lengths(
    backend: Backend | Estimator, resolved: ResolvedConfig, studies: Sequence[Study], count: int | None
) -> None:
    """Raise InputError if a prompt of `resolved` or its `studies`, for `count` personas, does not fit `backend`."""
    subsample_size = compute_subsample_size(count or len(resolved.personas), resolved.config.subsample)
    for study in studies:
        for design in study.list_designs(resolved.design):
            check_prompt_lengths(backend, design, resolved.personas, subsample_size)
    check_prompt_lengths(backend, resolved.design, resolved.personas, count)


def run_studies(context: StudyContext) -> None:
    """Run the studies that use the main run's backend in `context`."""
    for study in get_studies(context.manifest.extras):
        if not study.backend_dtype:
            study.run_study(context)


def run_reloading_studies(
    directory: AuditDirectory, manifest: Manifest, personas: pd.DataFrame, factory: ModelFactory, progress: Progress
) -> None:
    """Run the studies of `manifest` that load its model in another dtype. The main backend must be released first.

    They ask `personas` through a copy of `factory`, store in `directory` and report to `progress`.
    """
    for study in get_studies(manifest.extras):
        if study.backend_dtype:
            reloading = ModelFactory(factory.config.model_copy(update={"dtype": study.backend_dtype}))
            with reloading.open_backend(manifest.model.name, None, manifest.model) as backend:
                study.run_study(StudyContext(directory, manifest, personas, backend, reloading.create_judge, progress))
