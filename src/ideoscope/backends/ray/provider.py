"""The provider of replicas on Ray. Ray is imported when a model is opened."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from ideoscope.backends.local.provider import LocalProvider
from ideoscope.backends.protocol import Backend
from ideoscope.backends.provider import Estimator
from ideoscope.design.model import ModelInfo


class RayProvider(LocalProvider):
    """Runs the local engine in Ray actors."""

    SELECTING_OPTION = "ray"
    OPTIONS = (*LocalProvider.OPTIONS, "workers")

    @contextmanager
    def open_backend(self, name: str | None, adapter: str | None, stored: ModelInfo | None) -> Iterator[Backend]:
        from ideoscope.backends.ray.backend import ClusterBackend
        from ideoscope.backends.ray.session import connect_to_ray

        arguments = self.resolve_arguments(name, adapter, stored)
        with (
            connect_to_ray(str(self.config.ray)) as ray,
            closing(ClusterBackend(ray, self.config.workers, *arguments)) as backend,
        ):
            yield backend

    def create_estimator(self, name: str | None, adapter: str | None) -> Estimator:
        estimator = super().create_estimator(name, adapter)
        estimator.notes += ("The time is that of one worker like this machine.",)
        return estimator
