"""A backend of model replicas. Each call runs on one idle replica, and is retried on another if that one dies."""

import queue
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from time import monotonic
from typing import Any

from ideoscope.backends.hub import record_fallback_notes
from ideoscope.backends.local.checkpoint import Checkpoint
from ideoscope.backends.protocol import Completion, ProgressCallback, Scores
from ideoscope.backends.ray.replica import Replica
from ideoscope.backends.ray.session import allocate_resources
from ideoscope.config.backend import Thinking
from ideoscope.design.model import ModelInfo, OptionSet
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import IdeoscopeError, InputError, summarize_error
from ideoscope.io.filesystem import is_directory

MAX_ATTEMPTS = 3  # of one call
REPLICA_TIMEOUT_SECONDS = 600  # for the cluster to schedule a replica
POLL_SECONDS = 0.2
CHUNK_BYTES = 64 << 20


class ClusterBackend:
    """A Backend with `workers` replicas on the connected `ray` module.

    Each replica is a LocalBackend of `model`, `adapter`, `dtype`, `device`, `revision` and `thinking`.
    """

    def __init__(
        self,
        ray: Any,
        workers: int | None,
        model: str,
        adapter: str | None,
        dtype: str,
        device: str,
        revision: str | None,
        thinking: Thinking,
    ) -> None:
        self._ray = ray
        self._model_name = model
        self._adapter_name = adapter
        self._dtype: str | None = dtype
        self._device = device
        self._revision = revision
        self._thinking = thinking
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self.max_parallel_calls, resources = allocate_resources(nodes, workers, device)
        self._actor_class = ray.remote(Replica).options(scheduling_strategy="SPREAD", **resources)
        self._idle_replicas: queue.Queue[Any] = queue.Queue()  # replicas, or the exception of a failed start
        self._actors: list[Any] = []
        self._live_replicas: set[Any] = set()  # those that the cluster has scheduled
        self._closed_event = threading.Event()
        self._model_info: ModelInfo | None = None
        self._warmup_calls: list[tuple[Any, ...]] = []  # each replica runs these before its next call
        self._warmup_counts: dict[Any, int] = {}  # the number of completed warm-up calls, by replica
        try:
            self._start_replica()
            model_info: ModelInfo = self._call_replica("describe_model")
        except BaseException:
            self.close()
            raise
        # Later replicas must match the first one.
        self._model_info = model_info
        self._dtype = model_info.dtype
        self._revision = model_info.revision
        self.context_length: int | None = self._call_replica("context_length")
        self.answers_per_call: int = self._call_replica("answers_per_call")

    def close(self) -> None:
        """Stop all calls, and kill the actors."""
        self._closed_event.set()
        for actor in self._actors:
            self._ray.kill(actor)

    def describe_model(self, with_weights: bool = True) -> ModelInfo:
        """Return the first replica's model properties under the driver's names. `with_weights` has no effect."""
        assert self._model_info
        return self._model_info.model_copy(update={"name": self._model_name, "adapter_name": self._adapter_name})

    def list_prompt_notes(self, prompt: Prompt) -> list[str]:
        """Return notes on how prompts like `prompt` are adapted for this model."""
        return self._call_replica("list_prompt_notes", prompt)

    def load_model(self) -> str | None:
        """Load the model on one replica, and start the others, which join as they become ready."""
        for _ in range(self.max_parallel_calls - len(self._actors)):
            self._start_replica()
        return self._call_replica("load_model")

    def compile_model(self) -> str | None:
        """Compile the model on one replica now, and on each other one before its next call."""
        note = self._call_replica("compile_model")
        self._warmup_calls.append(("compile_model",))
        return note

    def cache_prefixes(self, first_prompts: Sequence[Prompt], second_prompts: Sequence[Prompt]) -> None:
        """Have each replica cache the common prefixes of `first_prompts` and `second_prompts` before its next call."""
        self._warmup_calls.append(("cache_prefixes", first_prompts, second_prompts))

    def render_prompt(self, prompt: Prompt) -> str:
        """Return `prompt` as the exact text that the model receives."""
        return self._call_replica("render_prompt", prompt)

    def count_tokens(self, prompts: Sequence[Prompt], options: OptionSet) -> list[int]:
        """Return the context length that each of `prompts` needs to score `options`."""
        return self._call_replica("count_tokens", prompts, options)

    def score_prompts(self, prompts: Sequence[Prompt], options: OptionSet, on_progress: ProgressCallback) -> Scores:
        """Compute the probabilities of `options` after each of `prompts`, then call `on_progress` once."""
        scores = self._call_replica("score_prompts", prompts, options)
        on_progress(len(prompts))
        return scores

    def generate_completions(
        self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, seed: int, on_progress: ProgressCallback
    ) -> list[Completion]:
        """Sample up to `max_tokens` for each of `prompts` with `temperature` and `seed`, then call `on_progress`."""
        completions = self._call_replica("generate_completions", prompts, max_tokens, temperature, seed)
        on_progress(len(prompts))
        return completions

    def _call_replica(self, name: str, *arguments: Any) -> Any:
        """Call the backend method `name` on an idle replica.

        A replica that never started, or died while idle, does not count as a failed attempt.
        """
        attempt_count = 0
        lost_replica_count = 0
        while attempt_count < MAX_ATTEMPTS and lost_replica_count < MAX_ATTEMPTS * self.max_parallel_calls:
            replica = self._acquire_replica()
            has_started = False
            try:
                if isinstance(replica, Exception):
                    raise replica
                self._wait_for_result(replica.get_version.remote())  # a liveness check
                has_started = True
                self._run_warmup_calls(replica)
                result = self._wait_for_result(replica.call_backend.remote(name, *arguments))
            except self._ray.exceptions.RayError as error:
                cause = summarize_error(getattr(error, "cause", None) or error)[:160]
                if has_started:
                    attempt_count += 1
                else:
                    lost_replica_count += 1
                self._live_replicas.discard(replica)
                if not isinstance(replica, Exception):
                    self._ray.kill(replica)
                self._start_replica()
            except IdeoscopeError:
                self._idle_replicas.put(replica)
                raise
            else:
                self._idle_replicas.put(replica)
                return result
        raise IdeoscopeError(f"Workers keep failing ({cause}): fix the cause, and run again to resume.")

    def _run_warmup_calls(self, replica: Any) -> None:
        completed_count = self._warmup_counts.get(replica, 0)
        for call in self._warmup_calls[completed_count:]:
            self._wait_for_result(replica.call_backend.remote(*call))
            completed_count += 1
            self._warmup_counts[replica] = completed_count

    def _acquire_replica(self) -> Any:
        deadline = monotonic() + REPLICA_TIMEOUT_SECONDS
        while not self._closed_event.is_set():
            with suppress(queue.Empty):
                return self._idle_replicas.get(timeout=POLL_SECONDS)
            if self._live_replicas:
                deadline = monotonic() + REPLICA_TIMEOUT_SECONDS
            elif monotonic() > deadline:
                break
        raise IdeoscopeError("Ray cannot schedule a worker: free cluster resources, and run again to resume.")

    def _wait_for_result(self, reference: Any) -> Any:
        """Poll `reference` with a short timeout, so that no thread is inside Ray when it shuts down."""
        while not self._closed_event.is_set():
            try:
                return self._ray.get(reference, timeout=POLL_SECONDS)
            except self._ray.exceptions.GetTimeoutError:
                continue
            except self._ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, IdeoscopeError):
                    raise error.cause from None
                raise
        raise IdeoscopeError("The run has stopped.")

    def _start_replica(self) -> None:
        if self._closed_event.is_set():
            return
        replica = self._actor_class.remote()
        self._actors.append(replica)

        def initialize_and_enqueue() -> None:
            try:
                self._initialize_replica(replica)
                self._idle_replicas.put(replica)
            except Exception as error:
                self._live_replicas.discard(replica)
                if not self._closed_event.is_set():
                    self._ray.kill(replica)
                self._idle_replicas.put(error)

        threading.Thread(target=initialize_and_enqueue, daemon=True).start()

    def _initialize_replica(self, replica: Any) -> None:
        driver_version = version("ideoscope")
        node_version = self._wait_for_result(replica.get_version.remote())
        if node_version != driver_version:
            raise InputError(f"A node has ideoscope {node_version}: install {driver_version} on every node.")
        self._live_replicas.add(replica)
        model = self._sync_checkpoint(replica, self._model_name, "model")
        adapter = self._sync_checkpoint(replica, self._adapter_name, "adapter")
        fallback_notes = self._wait_for_result(
            replica.create_backend.remote(model, adapter, self._dtype, self._device, self._revision, self._thinking)
        )
        record_fallback_notes(fallback_notes)
        if self._model_info:
            replica_info = self._wait_for_result(replica.call_backend.remote("describe_model"))
            if differences := replica_info.list_differences(self._model_info):
                raise InputError(
                    f"A worker differs from the first in {differences[0]}: "
                    "restore the files if they changed during the run, or else clear the nodes' caches."
                )
            self._wait_for_result(replica.call_backend.remote("load_model"))

    def _sync_checkpoint(self, replica: Any, name: str | None, kind: str) -> str | None:
        """Return the hub name or path that loads `name` on `replica`. Upload a directory that its node lacks."""
        if name is None or not is_directory(name):
            return name
        checkpoint = Checkpoint(name, kind)
        fingerprint = checkpoint.compute_fingerprint()
        driver_path = str(checkpoint.directory.resolve())
        node_path = self._wait_for_result(replica.find_checkpoint.remote(driver_path, kind, fingerprint))
        if node_path:
            return node_path
        self._wait_for_result(replica.begin_copy.remote())
        for path in checkpoint.list_files():
            with path.open("rb") as file:
                for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
                    self._wait_for_result(replica.append_chunk.remote(path.name, chunk))
        checkpoint.verify_unchanged()  # or the copy would be stored under the wrong fingerprint
        return self._wait_for_result(replica.finish_copy.remote(fingerprint))
