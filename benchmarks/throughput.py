"""Answers per second on the persona paper's workload, compared with a peer and with the hardware limit.

    python benchmarks/throughput.py MODEL PERSONAS.jsonl TEMPLATE.toml [--dtype bfloat16,int8] [--peer COMMAND]

The peer is run as `COMMAND MODEL PERSONAS.jsonl N`, and its last line is JSON with `answers_per_s`.
Each side gets as many personas as should take it `--minutes`, and all get the same spread of lengths.
"""

import json
import shlex
import subprocess
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import typer

import ideoscope
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.design.resolution import ResolvedConfig

# Fractions of the hardware limit, used only to size the runs.
EXPECTED_UTILIZATION = 0.85
EXPECTED_PEER_UTILIZATION = 0.5


def measure_peer_rate(command, *arguments):
    """Run `command` with `arguments`, and return the answers per second that it reports."""
    process = subprocess.run(
        [*shlex.split(command), *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    )
    return json.loads(process.stdout.splitlines()[-1])["answers_per_s"]


def build_prompts(design, lines):
    """Return the prompts of `design` for the JSON personas in `lines`."""
    texts = [json.loads(line)["persona"] for line in lines]
    statements = [item.statement for item in design.instrument.items]
    return [prompt for text in texts for prompt in design.render_prompts(text, statements)]


def main(model: str, personas: Path, template: Path, minutes: float = 5, dtype="bfloat16", peer=""):
    """Audit `model` on `personas` with `template` for about `minutes` in each `dtype`, after the `peer` command."""
    audit_options = {"preset": "paper", "template": template, "conditions": "base"}
    lines = personas.read_bytes().splitlines()
    design = ResolvedConfig.from_options(audit_options | {"personas": personas}).design
    first_prompts = build_prompts(design, lines[:100])
    with tempfile.TemporaryDirectory() as temporary_directory:
        backends = {name: LocalBackend(model, dtype=name) for name in ("bfloat16", *dtype.split(","))}
        peak_rates = {name: backend.measure_peak_tokens_per_second() for name, backend in backends.items()}

        def count_tokens_per_answer(prompts):
            prefix_prompts = design.build_prefix_prompts()
            token_count = backends["bfloat16"].count_computed_tokens(prompts, design.option_set, *prefix_prompts)
            return token_count / len(prompts)

        personas_per_peak = 60 * minutes / count_tokens_per_answer(first_prompts) / design.answers_per_persona
        pool = sorted(lines[: round(max(peak_rates.values()) * personas_per_peak)], key=len)

        def write_sample(tokens_per_second):
            n = np.clip(round(tokens_per_second * personas_per_peak), 2, len(pool))
            sampled_lines = [
                pool[int((index + 0.5) * len(pool) / n)] for index in np.random.default_rng(0).permutation(n)
            ]
            path = Path(temporary_directory, "personas.jsonl")
            path.write_bytes(b"\n".join(sampled_lines))
            return path, sampled_lines

        peer_rate = float("nan")
        if peer:
            path, sampled_lines = write_sample(EXPECTED_PEER_UTILIZATION * peak_rates["bfloat16"])
            peer_rate = measure_peer_rate(peer, model, path, len(sampled_lines))
            print(f"The peer: {peer_rate:.2f} answers a second, on {len(sampled_lines)} personas", flush=True)
        print("dtype      answers/s   ratio   limit   share  tokens each  personas  seconds  other seconds")
        for name in dtype.split(","):
            path, sampled_lines = write_sample(EXPECTED_UTILIZATION * peak_rates[name])
            run_options = {
                "personas": path,
                "n": len(sampled_lines),
                "out": Path(temporary_directory, name),
                "dtype": name,
                "themes": 0,
            }
            tokens = count_tokens_per_answer(build_prompts(design, sampled_lines))
            start = perf_counter()
            run = ideoscope.audit(model, progress=False, **audit_options, **run_options)
            total_seconds = perf_counter() - start
            speed = run.manifest.speed
            limit = peak_rates[name] / tokens
            rate = speed.answers / speed.seconds
            rates = f"{rate:10.2f} {rate / peer_rate:7.2f} {limit:7.1f} {rate / limit:7.0%} {tokens:12.1f}"
            print(f"{name:9} {rates} {run.n:9} {speed.seconds:8.0f} {total_seconds - speed.seconds:14.0f}", flush=True)
            if name == "int8":
                print(run.int8_error.to_string(index=False), flush=True)


if __name__ == "__main__":
    typer.run(main)
