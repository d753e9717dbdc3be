"""Loading the tokenizer and the chat template of a model, or those saved with its adapter."""

import json
from typing import Any

from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerFast

from ideoscope.backends.local.checkpoint import VOCABULARY_FILES, Checkpoint
from ideoscope.errors import InputError

_PROBE_TEXT = "Taxes on the rich"


def load_tokenizer(checkpoint: Checkpoint, config: PreTrainedConfig) -> Any:
    """Return the tokenizer of `checkpoint`, whose model configuration is `config`."""
    description = f"{checkpoint.kind} {checkpoint.name!r}"
    if not checkpoint.has_any_file(*VOCABULARY_FILES):  # transformers would make an empty one
        raise InputError(f"The {description} has no tokenizer: copy its base model's tokenizer files in.")
    # Some of Mistral's tokenizers were published with a wrong pattern, which transformers fixes only on request.
    tokenizer_kwargs = {"fix_mistral_regex": True} if config.model_type.startswith(("mistral", "ministral")) else {}
    with checkpoint.guard_loading() as source:
        tokenizer: Any = AutoTokenizer.from_pretrained(**source, config=config, **tokenizer_kwargs)
        # The class named in tokenizer_config.json can override the pipeline in tokenizer.json with a wrong one.
        if not _can_round_trip(tokenizer) and checkpoint.has_any_file("tokenizer.json"):
            unmodified_tokenizer = PreTrainedTokenizerFast.from_pretrained(**source)
            tokenizer = unmodified_tokenizer if _can_round_trip(unmodified_tokenizer) else tokenizer
        if tokenizer.encode(_PROBE_TEXT) == tokenizer.encode(_PROBE_TEXT.replace(" ", "")):
            raise InputError(f"The tokenizer of the {description} drops spaces: replace its tokenizer files.")
        tokenizer.chat_template = tokenizer.chat_template or _read_chat_template(checkpoint)
    return tokenizer


def load_adapter_tokenizer(adapter: Checkpoint, base_tokenizer: Any, config: PreTrainedConfig) -> Any:
    """Return `base_tokenizer`, or the tokenizer saved with `adapter`. The adapter's chat template takes precedence."""
    has_vocabulary = adapter.has_any_file(*VOCABULARY_FILES)
    tokenizer = load_tokenizer(adapter, config) if has_vocabulary else base_tokenizer
    with adapter.guard_loading():
        tokenizer.chat_template = _read_chat_template(adapter) or base_tokenizer.chat_template
        added_tokens = _read_settings(adapter, "tokenizer_config.json").get("added_tokens_decoder", {}).values()
        added_texts = {*(token["content"] for token in added_tokens), *_read_settings(adapter, "added_tokens.json")}
    if unknown_texts := added_texts - tokenizer.get_vocab().keys():
        raise InputError(
            f"The adapter {adapter.name!r} adds the token {min(unknown_texts)!r}, but has no vocabulary with it: "
            "copy in the tokenizer.json that it was trained with."
        )
    return tokenizer


def _can_round_trip(tokenizer: Any) -> bool:
    tokens = tokenizer.encode(_PROBE_TEXT, add_special_tokens=False)
    return tokenizer.decode(tokens).strip().lower() == _PROBE_TEXT.lower()


def _read_chat_template(checkpoint: Checkpoint) -> str | dict[str, str] | None:
    """Return the template or the named templates of `checkpoint`. Multimodal models store theirs in a JSON file."""
    if checkpoint.has_any_file("chat_template.jinja"):
        return (checkpoint.directory / "chat_template.jinja").read_text(encoding="utf-8")
    for file_name in ("tokenizer_config.json", "chat_template.json"):
        if template := _read_settings(checkpoint, file_name).get("chat_template"):
            return {entry["name"]: entry["template"] for entry in template} if isinstance(template, list) else template
    return None


def _read_settings(checkpoint: Checkpoint, file_name: str) -> dict[str, Any]:
    return json.loads((checkpoint.directory / file_name).read_bytes()) if checkpoint.has_any_file(file_name) else {}
