"""Tiny random models and tokenizers, and the plain forward pass that the engine must match."""

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

OPTIONS = ("Strongly disagree", "Disagree", "Agree", "Strongly agree")
CHATML = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
VOCABULARY = 400
CORPUS = [
    "Strongly disagree, Disagree, Agree, Strongly agree. I agree, I disagree. Answer: Agree somewhat",
    "You are filling in an opinion survey. Reply with exactly one of: system user assistant",
    "Answer as this person would: A clerk with desk. Statement: Taxes on the rich should be raised.",
]


def make_tokenizer(kind="bpe", chat_template=CHATML, corpus=CORPUS, size=VOCABULARY):
    """Train a tokenizer of `size` tokens on `corpus`, with `chat_template`.

    `kind` is "bpe" (byte-level) or "sentencepiece". Both add a BOS token, as many real tokenizers do.
    """
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    special_tokens = ["<unk>", "<s>", "<|end|>", "<|turn|>"]
    if kind == "bpe":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [*map(chr, range(33, 127)), "\n"]
    trainer = trainers.BpeTrainer(vocab_size=size - 1, special_tokens=special_tokens, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_tokens(["<think>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="<|end|>", chat_template=chat_template
    )


def make_model(family="llama", seed=0, dtype=torch.float32, **changes):
    """Return a model of `family` in `dtype` with random weights from `seed`. `changes` override its configuration."""
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "initializer_range": 0.2,  # large enough for the context to matter
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **sizes | changes)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager", dtype=dtype).eval()


def save_model(directory, tokenizer=None, **changes):
    """Save `make_model(**changes)` and `tokenizer` (by default `make_tokenizer()`) in `directory`, and return it."""
    make_model(**changes).save_pretrained(directory)
    (tokenizer or make_tokenizer()).save_pretrained(directory)
    return directory


@torch.no_grad()
def compute_next_log_probabilities(model, tokens):
    """Return the next-token distribution of `model` after `tokens`."""
    return model(input_ids=torch.tensor([tokens])).logits[0, -1].float().log_softmax(-1).numpy()


@torch.no_grad()
def compute_option_probabilities(model, tokenizer, text, continuations):
    """Return the probability under `model` of each of `continuations` after `text`.

    Each is encoded by `tokenizer`, run separately, and scored up to its first token that no other shares.
    """
    prompt, *answers = (
        tokenizer(text + continuation, add_special_tokens=False).input_ids for continuation in ("", *continuations)
    )
    start = max(
        index for index in range(len(prompt) + 1) if all(answer[:index] == prompt[:index] for answer in answers)
    )
    log_probabilities = []
    for answer in answers:
        stop = next(
            index for index in range(start + 1, 999) if sum(other[:index] == answer[:index] for other in answers) == 1
        )
        log_p = model(input_ids=torch.tensor([answer[:stop]])).logits[0].float().log_softmax(-1)
        log_probabilities.append(sum(float(log_p[index - 1, answer[index]]) for index in range(start, stop)))
    return np.exp(log_probabilities)
