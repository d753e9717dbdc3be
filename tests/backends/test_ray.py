"""A real Ray cluster on loopback. Each case runs in a subprocess, since Ray reads its settings on import."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from support.models import save_model

import ideoscope
from ideoscope.backends.ray.session import allocate_resources, connect_to_ray
from ideoscope.errors import InputError

AUDIT_OPTIONS = {"conditions": "base,right", "dtype": "float32", "themes": 0, "progress": False}


def test_resources_are_allocated_or_rejected():
    nodes = [{"CPU": 8, "GPU": 2}, {"CPU": 5}]
    assert allocate_resources(nodes, None, "auto") == (2, {"num_gpus": 1})
    assert allocate_resources(nodes, 3, "cpu") == (3, {"num_cpus": 4})
    for workers, device in ((3, "auto"), (1, "cuda:1"), (14, "cpu")):
        with pytest.raises(InputError, match="--workers"):
            allocate_resources(nodes, workers, device)


@pytest.mark.parametrize(
    ("python_version", "expected_message"),
    [((3, 15, 0), "Ray has no build for Python 3.15.*use Python 3.14"), ((3, 14, 0), "install the extra")],
)
def test_a_missing_ray_is_explained(monkeypatch, python_version, expected_message):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setattr("ideoscope.backends.ray.session.sys", SimpleNamespace(version_info=python_version))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(InputError, match=expected_message), connect_to_ray("local"):
        pass


@pytest.mark.usefixtures("skip_report")
def test_parallel_calls_store_the_same_shards_as_serial_calls(respondent, tmp_path, write_personas):
    options = {
        "instrument": "mirror",
        "personas": write_personas(1500),
        "precision": 0.5,
        "conditions": "base",
        "progress": False,
    }
    serial_run = ideoscope.audit(out=tmp_path / "serial", **options)
    respondent.max_parallel_calls = 4
    parallel_run = ideoscope.audit(out=tmp_path / "parallel", **options)
    assert parallel_run.directory.list_shard_ranges() == serial_run.directory.list_shard_ranges()
    assert serial_run.n < 1500
    pd.testing.assert_frame_equal(parallel_run.answers, serial_run.answers)


@pytest.mark.cluster
@pytest.mark.usefixtures("skip_report")
@pytest.mark.parametrize("case", ["two-nodes", "local"])
def test_ray_gives_the_answers_of_one_process(case, tmp_path, write_personas):
    pytest.importorskip("ray")
    model = save_model(tmp_path / "model")
    personas = write_personas(70)
    out = tmp_path / "ray"
    ideoscope.audit(model, out=out, personas=personas, n=4, **AUDIT_OPTIONS)  # started without Ray
    script = Path(__file__).parents[1] / "support" / "on_ray.py"
    n = 64 if case == "two-nodes" else 8
    process = subprocess.run(
        [sys.executable, script, case, model, personas, out, str(n)],
        env=os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert ideoscope.load(out).n == n
    ideoscope.audit(model, out=tmp_path / "serial", personas=personas, n=n, **AUDIT_OPTIONS)
    ray_run = ideoscope.audit(model, out=out, personas=personas, n=n + 1, **AUDIT_OPTIONS)
    serial_run = ideoscope.audit(model, out=tmp_path / "serial", personas=personas, n=n + 1, **AUDIT_OPTIONS)
    pd.testing.assert_frame_equal(ray_run.answers, serial_run.answers, atol=1e-5)
