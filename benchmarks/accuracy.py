"""The engine's option probabilities against a plain float32 forward pass, one prompt at a time.

    python benchmarks/accuracy.py MODEL [PROMPTS] [OPTION=VALUE ...]

The options are those of `ideoscope.audit`, such as instrument=pct.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ideoscope.backends.local.backend import LocalBackend
from ideoscope.design.model import OptionSet
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.runner.jobs import JobBuilder

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.models import compute_option_probabilities


def main(model_name: str, prompt_count: str = "40", *settings: str) -> None:
    """Print each dtype's error for `model_name` on `prompt_count` prompts. `settings` are OPTION=VALUE strings."""
    config = ResolvedConfig.from_options(dict(setting.split("=", 1) for setting in settings))
    design = config.design
    options = design.instrument.options
    all_prompts = JobBuilder(design, config.personas).build_shard_job(range(4)).build_prompts()
    prompts = [
        all_prompts[index]
        for index in np.random.default_rng(0).choice(len(all_prompts), int(prompt_count), replace=False)
    ]

    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    chats = [
        [{"role": role, "content": text} for role, text in (("system", prompt.system), ("user", prompt.user)) if text]
        for prompt in prompts
    ]
    texts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    expected = np.array([compute_option_probabilities(model, tokenizer, text, options) for text in texts])
    del model
    for dtype in ("float32", "bfloat16", "int8"):
        actual = LocalBackend(model_name, dtype=dtype).score_prompts(prompts, OptionSet(options, "exact")).probabilities
        error = np.abs(actual - expected / expected.sum(axis=1, keepdims=True))
        print(f"{dtype}: mean error {error.mean():.6f}, largest {error.max():.6f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
