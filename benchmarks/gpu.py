"""Everything on one CUDA GPU, unattended, on random weights in the shape of Llama-3.1-8B.

    python benchmarks/gpu.py TOKENIZER PERSONAS.jsonl TEMPLATE.toml [--steps tests,scoring,generation,training,memory]

TOKENIZER is the hub name or directory of a chat model's tokenizer. No weights are downloaded or written. A step that
fails is reported, the others still run, and the exit status is then 1.
"""

import gc
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager, nullcontext
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
import torch
import typer
from training import LEARNING_RATE, RANK, SEED, train_with_peft
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import ideoscope
from ideoscope.backends.local import hardware, training
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.generation import continue_sequences
from ideoscope.backends.local.prefix_tree import Exchange
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.runner.models import ModelFactory

LLAMA_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
PROFILED_PERSONAS = 326  # the small first shard and one full shard
UNCOMPILED_PERSONAS = 100
PROMPT_COUNTS = (1, 8, 64, 256)
PROMPT_TOKENS = 32
NEW_TOKENS = 192
TRAINING_STEPS = 12
WARMUP_STEPS = 2
ANSWER_TOKENS = 64
FREE_BYTES = 1 << 30  # left free in the out-of-memory step


class GpuBenchmark:
    """The benchmark steps, run in `directory` with `tokenizer`.

    Scoring audits `persona_count` personas with `audit_options`, once in each of `dtypes`.
    """

    def __init__(self, directory, tokenizer, audit_options, persona_count, dtypes):
        self.directory = directory
        self.audit_options = audit_options
        self.persona_count = persona_count
        self.dtypes = dtypes
        self.config = ResolvedConfig.from_options(audit_options)
        self.model_directory = directory / "model"
        AutoTokenizer.from_pretrained(tokenizer).save_pretrained(self.model_directory)
        LlamaConfig(**LLAMA_8B).save_pretrained(self.model_directory)
        (self.model_directory / "model.safetensors").write_text("only fingerprinted: create_model makes the weights")

    def create_model(self, *_):
        """Return the model with random weights. It replaces `load_model`, whose arguments it ignores."""
        torch.manual_seed(0)
        with torch.device("cuda"):
            return AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA_8B), dtype=torch.bfloat16).eval()

    def create_backend(self, dtype="bfloat16"):
        """Release the previous model's memory, and return a loaded backend in `dtype`."""
        gc.collect()
        torch.cuda.empty_cache()
        backend = LocalBackend(str(self.model_directory), dtype=dtype, device="cuda")
        with patch("ideoscope.backends.local.backend.load_model", self.create_model):
            backend.load_model()
        return backend

    def render_prompts(self, persona_count):
        """Return the prompts of the first `persona_count` personas."""
        statements = [item.statement for item in self.config.design.instrument.items]
        personas = self.config.personas["persona"][:persona_count]
        return [prompt for text in personas for prompt in self.config.design.render_prompts(text, statements)]

    def run_audit(self, backend, persona_count):
        """Return the `speed` of auditing `persona_count` personas on `backend`, without report or bfloat16 rerun."""
        with (
            patch.object(ModelFactory, "open_backend", lambda *_: nullcontext(backend)),
            patch("ideoscope.api.audit.report"),
            patch("ideoscope.api.audit.run_reloading_studies"),
        ):
            output_directory = tempfile.mkdtemp(dir=self.directory)
            run = ideoscope.audit(out=output_directory, n=persona_count, progress=False, **self.audit_options)
            return run.manifest.speed

    def run_tests(self):
        """Run the CUDA tests."""
        tests = Path(__file__).parents[1] / "tests" / "backends"
        subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "cuda", tests], check=True)

    def run_scoring(self):
        """Measure scoring in each dtype."""
        for dtype in self.dtypes:
            self.measure_scoring(dtype)

    def measure_scoring(self, dtype):
        """Print the uncompiled and compiled scoring rates in `dtype`, and a kernel profile."""
        backend = self.create_backend(dtype)
        design = self.config.design
        prompts = self.render_prompts(PROFILED_PERSONAS)
        token_count = backend.count_computed_tokens(prompts, design.option_set, *design.build_prefix_prompts())
        tokens_per_answer = token_count / len(prompts)
        limit = backend.measure_peak_tokens_per_second() / tokens_per_answer
        print(f"{dtype}: {tokens_per_answer:.1f} tokens an answer, limit {limit:,.0f} answers/s")
        speed = self.run_audit(backend, UNCOMPILED_PERSONAS)
        print(f"  uncompiled: {speed.answers / speed.seconds:,.0f} answers/s")
        with report_time("  compilation"):
            if failure := backend.compile_model():
                raise RuntimeError(failure)
        torch.cuda.reset_peak_memory_stats()
        speed = self.run_audit(backend, self.persona_count)
        rate = speed.answers / speed.seconds
        peak_gigabytes = torch.cuda.max_memory_allocated() / 1e9
        print(f"  compiled: {rate:,.0f} answers/s for {speed.seconds:.0f} s, {rate / limit:.0%} of the limit")
        print(f"  peak memory: {peak_gigabytes:.1f} GB")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            speed = self.run_audit(backend, PROFILED_PERSONAS)
        print_profile(profile, speed.seconds)

    def run_generation(self):
        """Compare the generation rate with that of transformers."""
        engine = self.create_backend().engine
        for prompt_count in PROMPT_COUNTS:
            prompts = np.random.default_rng(0).integers(1000, 30_000, (prompt_count, PROMPT_TOKENS))
            baseline = prompt_count * NEW_TOKENS / time_generation(generate_with_transformers, engine, prompts)
            rate = prompt_count * NEW_TOKENS / time_generation(generate_with_engine, engine, prompts)
            ratio = rate / baseline
            print(f"{prompt_count:4} prompts: {rate:,.0f} tokens/s, transformers {baseline:,.0f}, ratio {ratio:.2f}")

    def run_training(self):
        """Compare the time of a training step with that of a plain peft loop."""
        generator = np.random.default_rng(0)
        lengths = generator.integers(ANSWER_TOKENS // 2, ANSWER_TOKENS * 3 // 2, 32) + PROMPT_TOKENS
        exchanges = [Exchange(tuple(generator.integers(1000, 30_000, n).tolist()), PROMPT_TOKENS) for n in lengths]
        schedule = training.build_schedule(len(exchanges), TRAINING_STEPS, SEED)
        engine = self.create_backend().engine
        engine_times = []
        baseline_times = []
        settings = {
            "rank": RANK,
            "learning_rate": LEARNING_RATE / 10,
            "seed": SEED,
            "output_directory": self.directory / "adapter",
        }
        engine_losses = training.train_adapter(
            engine, exchanges, schedule, on_progress=lambda _: record_time(engine_times), **settings
        )
        baseline_losses = train_with_peft(
            engine.model, exchanges, schedule, settings["learning_rate"], lambda: record_time(baseline_times)
        )
        seconds = np.median(np.diff(engine_times[WARMUP_STEPS:]))
        baseline = np.median(np.diff(baseline_times[WARMUP_STEPS:]))
        print(f"a step: {seconds * 1000:.0f} ms, plain peft {baseline * 1000:.0f} ms, ratio {baseline / seconds:.2f}")
        print(f"last loss: {engine_losses[-1]:.3f}, plain peft {baseline_losses[-1]:.3f}")

    def run_memory(self):
        """Check that scoring and generation recover from real out-of-memory errors."""
        backend = self.create_backend()
        prompts = self.render_prompts(20)
        options = self.config.design.option_set
        expected = backend.score_prompts(prompts, options)
        full_batch = backend.engine.batch_tokens
        torch.cuda.empty_cache()
        reserved_memory = torch.empty(torch.cuda.mem_get_info()[0] - FREE_BYTES, dtype=torch.uint8, device="cuda")
        errors_before = torch.cuda.memory_stats()["num_ooms"]
        difference = np.abs(backend.score_prompts(prompts, options).probabilities - expected.probabilities)
        print(f"scoring: the batch fell from {full_batch} to {backend.engine.batch_tokens} tokens")
        print(f"  mean difference in probability: {difference.mean():.4f}")
        backend.engine.batch_tokens = full_batch
        completions = backend.generate_completions(prompts[:128], 32)
        print(f"generation: {len(completions)} replies, at a batch of {backend.engine.batch_tokens} tokens")
        error_count = torch.cuda.memory_stats()["num_ooms"] - errors_before
        print(f"{error_count} out-of-memory errors with {len(reserved_memory) / 1e9:.0f} GB reserved")
        if not error_count:
            raise RuntimeError(f"memory did not run out with FREE_BYTES={FREE_BYTES}")


def generate_with_transformers(engine, prompts, token_count):
    """Generate `token_count` tokens after `prompts` with transformers, on the model of `engine`."""
    input_ids = torch.tensor(prompts, device="cuda")
    limits = {"max_new_tokens": token_count, "min_new_tokens": token_count}
    engine.model.generate(input_ids, attention_mask=torch.ones_like(input_ids), pad_token_id=0, **limits).cpu()


def generate_with_engine(engine, prompts, token_count):
    """Generate `token_count` tokens after `prompts` with `engine`."""
    continue_sequences(engine, list(map(tuple, prompts.tolist())), token_count, (), 0, 0, lambda _: None)


def time_generation(generate, engine, prompts):
    """Return the seconds that `generate` takes on `engine` and `prompts`, after a warm-up."""
    generate(engine, prompts, 16)  # warm-up
    start = perf_counter()
    generate(engine, prompts, NEW_TOKENS)
    return perf_counter() - start


def record_time(times):
    """Wait for the GPU, then append the current time to `times`."""
    torch.cuda.synchronize()
    times.append(perf_counter())


def print_profile(profile, wall_seconds):
    """Print the largest kernels in `profile` as shares of `wall_seconds`."""
    kernels = sorted(profile.key_averages(), key=lambda event: -event.self_device_time_total)
    busy_seconds = sum(event.self_device_time_total for event in kernels) / 1e6
    print(f"  the GPU is busy for {busy_seconds / wall_seconds:.1%} of the wall time; its largest kernels:")
    for event in kernels[:12]:
        print(f"    {event.self_device_time_total / 1e6 / wall_seconds:6.1%} {event.count:6} {event.key[:80]}")


@contextmanager
def report_time(name):
    """Print the duration of the block, labelled `name`."""
    start = perf_counter()
    yield
    print(f"{name} took {perf_counter() - start:.0f} s")


def main(
    tokenizer: str,
    personas: Path,
    template: Path,
    steps: str = "tests,scoring,generation,training,memory",
    dtypes: str = "bfloat16,fp8",
    persona_count: int = 1292,
):
    """Run `steps` with `tokenizer`. Scoring uses `persona_count` of `personas`, `template` and each of `dtypes`."""
    sys.stdout.reconfigure(line_buffering=True)
    hardware.DTYPES["fp8"] = torch.bfloat16
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    audit_options = {"preset": "paper", "template": template, "personas": personas, "conditions": "base"}
    has_failed = False
    with tempfile.TemporaryDirectory() as directory, report_time("Everything"):
        benchmark = GpuBenchmark(Path(directory), tokenizer, audit_options, persona_count, dtypes.split(","))
        for step in steps.split(","):
            print(f"\n== {step}")
            with report_time(step):
                try:
                    getattr(benchmark, f"run_{step}")()
                except Exception:
                    traceback.print_exc()
                    has_failed = True
    sys.exit(has_failed)


if __name__ == "__main__":
    typer.run(main)
