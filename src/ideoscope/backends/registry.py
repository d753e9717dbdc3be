"""The backends by name. A provider's module imports its heavy libraries only when it opens a model."""

from ideoscope.backends.local.provider import LocalProvider
from ideoscope.backends.provider import BackendProvider
from ideoscope.backends.ray.provider import RayProvider
from ideoscope.backends.server.provider import ServerProvider
from ideoscope.config.backend import BackendConfig
from ideoscope.errors import InputError

DEFAULT_BACKEND = "local"
BACKENDS: dict[str, type[BackendProvider]] = {
    "local": LocalProvider,
    "server": ServerProvider,
    "ray": RayProvider,
}


def create_provider(config: BackendConfig) -> BackendProvider:
    """Return the provider that `config` selects, and raise InputError for an option that it does not accept."""
    fields = type(config).model_fields
    explicit = {name for name, value in config if value != fields[name].default} - {"backend"}
    selected = [name for name, provider in BACKENDS.items() if provider.SELECTING_OPTION in explicit]
    name = config.backend or next(iter(selected), DEFAULT_BACKEND)
    if name not in BACKENDS:
        raise InputError(f"There is no backend {name!r}: give one of {', '.join(BACKENDS)}.")
    provider = BACKENDS[name]
    if provider.SELECTING_OPTION and provider.SELECTING_OPTION not in explicit:
        raise InputError(f"The backend {name} needs {config.get_flag(provider.SELECTING_OPTION)}: add it.")
    if rejected := explicit - {provider.SELECTING_OPTION, *provider.OPTIONS}:
        raise InputError(_explain_rejected_option(min(rejected), name))
    return provider(config)


def _explain_rejected_option(option: str, backend_name: str) -> str:
    flag = BackendConfig.get_flag(option)
    if backend_name == DEFAULT_BACKEND:
        for provider in BACKENDS.values():
            if provider.SELECTING_OPTION not in (None, option) and option in provider.OPTIONS:
                return (
                    f"{flag} needs {BackendConfig.get_flag(str(provider.SELECTING_OPTION))}: add that, or leave it out."
                )
    return f"The backend {backend_name} does not take {flag}: leave it out."
