"""Resume an audit on Ray. With two nodes, the model's directory is hidden from them, and a busy worker is killed."""

import os
import signal
import sys
import threading
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import ideoscope
from ideoscope.backends.ray.backend import ClusterBackend

case, model, personas, out, n = sys.argv[1:]
options = {"out": out, "personas": personas, "n": int(n), "conditions": "base,right", "themes": 0, "workers": 2}
if case == "local":
    ideoscope.audit(model, ray="local", **options)
    assert not ray.is_initialized()
    sys.exit()

original_acquire_replica = ClusterBackend._acquire_replica
original_score_prompts = ClusterBackend.score_prompts
original_wait_for_result = ClusterBackend._wait_for_result
original_resolve = Path.resolve
killed_pids = []
node_ids = set()
thread_state = threading.local()


def acquire_and_record_replica(self):
    def get_pid_and_node_id(_):
        return os.getpid(), ray.get_runtime_context().get_node_id()

    replica = original_acquire_replica(self)
    thread_state.pid, node_id = ray.get(replica.__ray_call__.remote(get_pid_and_node_id))
    node_ids.add(node_id)
    return replica


def mark_thread_and_score(self, *arguments):
    thread_state.is_scoring = True
    return original_score_prompts(self, *arguments)


def kill_once_and_wait(self, reference):
    if getattr(thread_state, "is_scoring", False) and not killed_pids:
        killed_pids.append(thread_state.pid)
        os.kill(thread_state.pid, signal.SIGKILL)
    return original_wait_for_result(self, reference)


def resolve_hiding_model(path, *arguments):
    return Path("/elsewhere") if str(path) == model else original_resolve(path, *arguments)


ClusterBackend._acquire_replica = acquire_and_record_replica
ClusterBackend.score_prompts = mark_thread_and_score
ClusterBackend._wait_for_result = kill_once_and_wait
ClusterBackend.answers_per_call = property(lambda _: 800, lambda *_: None)  # many small shards
cluster = Cluster()
try:
    node_options = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 200 << 20}
    cluster.add_node(include_dashboard=False, **node_options)
    cluster.add_node(**node_options)
    Path.resolve = resolve_hiding_model
    ideoscope.audit(model, ray=cluster.address, **options)
finally:
    cluster.shutdown()
assert killed_pids
assert len(node_ids) == 2, node_ids
assert len(list(Path(os.environ["IDEOSCOPE_CACHE"]).glob("checkpoints/*/model.safetensors"))) == 1
