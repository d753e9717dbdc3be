"""Where a model runs. No such option is read from a stored run, which must not decide where a key is sent."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from ideoscope.config.base import Config, Option

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EIGHT_BIT_DTYPES = ("int8", "fp8")
BACKEND_PANEL = "Where to run"
SERVER_PANEL = "Server"

Thinking = Literal["off", "on"]


class DeviceConfig(Config):
    """The options of a model that runs on this machine."""

    dtype: Annotated[str, Option("NAME", "auto, bfloat16, float16, float32 or int8.", BACKEND_PANEL)] = "auto"
    device: Annotated[str, Option("NAME", "auto, cpu, cuda, cuda:N or mps.", BACKEND_PANEL)] = "auto"


class ServerConfig(Config):
    """The options of a model behind an OpenAI-compatible server."""

    base_url: Annotated[
        str | None, Option("URL", "An OpenAI-compatible API, such as http://localhost:8000/v1.", SERVER_PANEL)
    ] = None
    api_key_env: Annotated[
        str | None,
        Option(
            "NAME", "The variable with the key. Default: IDEOSCOPE_API_KEY; for OpenAI, OPENAI_API_KEY.", SERVER_PANEL
        ),
    ] = None
    max_requests: Annotated[
        PositiveInt | None, Option("N", "The limit on requests, including the probe and retries.", SERVER_PANEL)
    ] = None
    concurrency: Annotated[int, Field(ge=1, le=1024), Option("N", "The limit on requests in flight.", SERVER_PANEL)] = (
        64
    )
    timeout: Annotated[
        float, Field(gt=0, le=86_400), Option("SECONDS", "The initial timeout of a request.", SERVER_PANEL)
    ] = 60


class BackendConfig(ServerConfig, DeviceConfig):
    """The options that select and configure a backend."""

    backend: Annotated[
        str | None,
        Option(
            "NAME", "A registered backend. Default: server with --base-url, ray with --ray, else local.", BACKEND_PANEL
        ),
    ] = None
    ray: Annotated[
        str | None, Option("ADDRESS|local", "Run on a Ray cluster, or on this machine's GPUs.", BACKEND_PANEL)
    ] = None
    workers: Annotated[
        PositiveInt | None, Option("N", "Replicas of the model on Ray. Default: one a GPU.", BACKEND_PANEL)
    ] = None
    thinking: Annotated[
        Thinking, Option("off|on", "Whether a reasoning model thinks before its options are read.", BACKEND_PANEL)
    ] = "off"
