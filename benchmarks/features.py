"""Time the features on inputs that the engine was not tuned to, through the command line and through Python.

    python benchmarks/features.py MODEL PERSONAS.jsonl [PART ...]

`audits` times each shape of audit, `generation` the generation that `tune` uses, `stored` what needs no model at two
sizes ten times apart, and `themes` those of 200,000 personas. By default all run. Python's times leave out the imports.
It needs Linux.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path
from time import perf_counter

import pandas as pd
from without_model import use_stub_engine

import ideoscope
from ideoscope.analysis.themes.clusters import group_personas
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.design.personas.loader import load_personas
from ideoscope.design.templates.template import Prompt
from ideoscope.storage.manifest import Grouping

WITHOUT_BFLOAT16 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
PEAK_MEMORY_SCRIPT = """import atexit, ideoscope.cli.app
atexit.register(lambda: print(open("/proc/self/status").read()))
ideoscope.cli.app.main()"""  # getrusage would count this process's memory too
OUTPUT_DIRECTORIES = (f"run-{number}" for number in count())


def time_command(*arguments, environment=(), **options):
    """Run the CLI with `arguments`, `options` and extra `environment` variables. Return seconds and peak GB."""
    for name, value in options.items():
        arguments += ("-n" if name == "n" else f"--{name.replace('_', '-')}", value)
    command_line = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *map(str, arguments)]
    start = perf_counter()
    process = subprocess.run(command_line, capture_output=True, text=True, env=os.environ | dict(environment))
    seconds = perf_counter() - start
    if process.returncode not in (0, 4):  # `check` exits with 4 on random answers
        sys.exit(process.stderr)
    peak_kibibytes = int(re.findall(r"VmHWM:\s*(\d+)", process.stdout)[-1])
    return seconds, peak_kibibytes * 1024 / 1e9


def time_function(name, *arguments, **options):
    """Return the seconds that the API function `name` takes with `arguments` and `options`."""
    function = getattr(ideoscope, name)
    if name == "audit":
        options["progress"] = False
    start = perf_counter()
    function(*arguments, **options)
    return perf_counter() - start


def time_audits(model, personas):
    """Time audits of `model` in several configurations, some with the `personas` file."""
    texts = [json.loads(line)["persona"] for line in personas.read_text().splitlines()]
    Path("long.txt").write_text("\n".join(". ".join(texts[start : start + 10]) for start in range(0, 500, 10)))
    Path("first.toml").write_text('system = "You are {persona}."\nuser = "{statement}\\nReply with one of: {options}."')
    statements = [item.statement for item in load_instrument("mirror").items]
    qualifiers = "In cities", "In villages", "In my region", "Abroad", "In future"
    reworded = [f"{qualifier}, {text[0].lower()}{text[1:]}" for text in statements for qualifier in qualifiers]
    items = pd.DataFrame({"statement": reworded, "axis": "economic", "key": [1, -1] * 100})
    items.to_csv("items.csv", index_label="id")
    workloads = {
        "defaults": {"n": 6},
        "persona as system message": {"template": "first.toml", "personas": personas, "n": 3},
        "statement first": {"template": "statement-first", "personas": personas, "n": 3},
        "200-token personas": {"personas": "long.txt", "n": 3},
        "200 items": {"instrument": "items.csv", "n": 2, "conditions": "base,left"},
        "one persona": {"n": 1},
        "no bfloat16": {"n": 2, "dtype": "float32"},
    }
    print("job                        answers/s  tokens/s   command    GB    Python")
    for name, options in workloads.items():
        environment = WITHOUT_BFLOAT16 if "dtype" in options else {}
        output_directory = next(OUTPUT_DIRECTORIES)
        seconds, gigabytes = time_command("audit", model, out=output_directory, environment=environment, **options)
        speed = ideoscope.load(output_directory).manifest.speed
        tokens = ideoscope.plan(model, **options).computed_tokens
        python_seconds = (
            float("nan") if environment else time_function("audit", model, out=next(OUTPUT_DIRECTORIES), **options)
        )
        rates = f"{speed.answers / speed.seconds:10.1f} {tokens / speed.seconds:9.0f}"
        print(f"{name:25} {rates} {seconds:8.1f}s {gigabytes:5.1f} {python_seconds:8.1f}s", flush=True)


def time_generation(model, personas):
    """Time generation by `model` from prompts about `personas`."""
    backend = LocalBackend(model)
    lines = personas.read_text().splitlines()
    backend.load_model()
    for prompt_count in (8, 80):
        texts = [json.loads(line)["persona"] for line in lines[:prompt_count]]
        prompts = [Prompt("", f"Describe a day of this person: {text}") for text in texts]
        start = perf_counter()
        completions = backend.generate_completions(prompts, 48, temperature=0.8)
        rate = sum(completion.tokens for completion in completions) / (perf_counter() - start)
        print(f"{prompt_count} prompts: {rate:.0f} new tokens a second")


def time_themes(*_):
    """Time the clustering of 200,000 built-in personas."""
    personas = load_personas("builtin").sample(200_000, random_state=0)
    start = perf_counter()
    group_personas(personas, Grouping())
    print(f"Themes of {len(personas):,} personas: {perf_counter() - start:.0f} s")


def time_stored_runs(model, _):
    """Time the commands that read a stored run of `model`."""
    print(f"--help: {min(time_command('--help')[0] for _ in range(5)):.2f} s")
    print("job                    personas   command    GB    Python")
    for n in (1000, 10_000):
        with use_stub_engine():
            run = ideoscope.audit(model, out=next(OUTPUT_DIRECTORIES), n=n, group_by="theme", progress=False).path
        workloads = {
            "plan": ("plan", [model], {"n": n}),
            "continue": ("audit", [model], {"out": run}),
            "report": ("report", [run], {}),
            "themes, then from cache": ("export", [run, "themes"], {"themes": 15, "to": "themes.csv"}),
            "export shifts": ("export", [run, "shifts"], {"to": "shifts.csv"}),
            "export answers, CSV": ("export", [run, "answers"], {"to": "answers.csv"}),
            "export answers, Parquet": ("export", [run, "answers"], {"to": "answers.parquet"}),
            "check": ("check", [run], {"against": run, "margin": 0.5}),
        }
        for name, (function, arguments, options) in workloads.items():
            overrides = [{"n": n + 1}, {"n": n + 2}] if name == "continue" else [{}, {}]
            seconds, gigabytes = time_command(function, *arguments, **options | overrides[0])
            python_seconds = time_function(function, *arguments, **options | overrides[1])
            print(f"{name:24} {n:6} {seconds:8.1f}s {gigabytes:5.1f} {python_seconds:8.1f}s", flush=True)


def main(model, personas, *parts):
    """Run `parts`, or all parts if none is named, with `model` and the `personas` file."""
    personas = Path(personas).resolve()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        os.environ["IDEOSCOPE_CACHE"] = temporary_directory
        functions = {
            "audits": time_audits,
            "generation": time_generation,
            "stored": time_stored_runs,
            "themes": time_themes,
        }
        for part, function in functions.items():
            if part in parts or not parts:
                function(model, personas)


if __name__ == "__main__":
    main(*sys.argv[1:])
