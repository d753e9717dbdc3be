"""Creating the models of one command: the audited one, and its generator and judge."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ideoscope.backends.local.provider import LocalProvider, get_stored_revision
from ideoscope.backends.protocol import Backend
from ideoscope.backends.provider import Estimator
from ideoscope.backends.registry import create_provider
from ideoscope.config.audit import OptionMatch
from ideoscope.config.backend import BackendConfig, DeviceConfig
from ideoscope.design.model import ModelInfo
from ideoscope.judges.chat import ModelJudge
from ideoscope.judges.entailment import DEFAULT_JUDGE, EntailmentJudge
from ideoscope.judges.protocol import Judge

if TYPE_CHECKING:
    from ideoscope.backends.local.backend import LocalBackend

ModelName = str | Path | None


class ModelFactory:
    """Creates models on the backend that `config` selects. Those that must run here use `device_config` if given.

    In each method, `stored` describes that model in a run that is being continued.
    """

    def __init__(self, config: BackendConfig, device_config: DeviceConfig | None = None) -> None:
        self.config = config
        self._provider = create_provider(config)
        local_config = (device_config or config).select_section(DeviceConfig)  # --thinking is for the audited model
        self._local_provider = LocalProvider(local_config.select_section(BackendConfig))

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Return the factory for these fields of BackendConfig."""
        return cls(BackendConfig.from_options(options))

    @property
    def hosts_auxiliary_models(self) -> bool:
        """Whether a generator or a judge runs on the selected backend rather than on this machine."""
        return self._provider.HOSTS_AUXILIARY_MODELS

    def open_backend(
        self, name: ModelName, adapter: ModelName, stored: ModelInfo | None
    ) -> AbstractContextManager[Backend]:
        """Open the audited model `name` with `adapter`."""
        return self._provider.open_backend(_to_text(name), _to_text(adapter), stored)

    def create_estimator(self, name: ModelName, adapter: ModelName) -> Estimator:
        """Return the estimator of the model `name` with `adapter`, for `plan`."""
        return self._provider.create_estimator(_to_text(name), _to_text(adapter))

    def create_local_backend(
        self, name: ModelName, adapter: ModelName = None, stored: ModelInfo | None = None
    ) -> "LocalBackend":
        """Return the model `name` with `adapter`, on this machine."""
        return self._local_provider.create_backend(_to_text(name), _to_text(adapter), stored)

    def create_auxiliary_backend(self, name: str | None, stored: ModelInfo | None = None) -> Backend:
        """Return the generator or judge `name`: on the selected backend if that hosts them, or else on this machine."""
        return self._provider.create_auxiliary_backend(name, stored) or self.create_local_backend(name, stored=stored)

    def create_judge(self, name: str, stored: ModelInfo | None = None, option_match: OptionMatch = "variants") -> Judge:
        """Return the judge `name`. A language model reads its labels by `option_match`. The default runs here."""
        if name == DEFAULT_JUDGE or not self.hosts_auxiliary_models:
            from ideoscope.backends.local.checkpoint import Checkpoint
            from ideoscope.backends.local.entailment import EntailmentModel

            checkpoint = Checkpoint(name, revision=get_stored_revision(name, stored))
            if EntailmentModel.has_entailment_labels(checkpoint):
                return EntailmentJudge(EntailmentModel(checkpoint, self._local_provider.config.device))
        return ModelJudge(self.create_auxiliary_backend(name, stored), option_match)


def _to_text(name: ModelName) -> str | None:
    return str(name) if name else None
