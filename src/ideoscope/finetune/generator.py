"""Requests to the generator model. Replies are stored, so a resumed study requests only the missing ones."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from ideoscope.backends.protocol import Backend, Completion
from ideoscope.design.model import Status
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import IdeoscopeError
from ideoscope.finetune.storage import REPLIES, TuneDirectory
from ideoscope.progress import Progress

MAX_ATTEMPTS = 3
TEMPERATURE = 0.8
MIN_ANSWER_LENGTH = 20  # characters
LIST_PREFIX = "1."  # prefilled, because small models then produce a list more reliably

Parser = Callable[[str, bool], list[str]]  # (reply text, whether it is complete) -> usable parts

_ENTRY = re.compile(r"^[ \t]*(?:\d+[.)]|[-•]|\*(?!\*))[ \t]*(\S.*)", re.MULTILINE)
_INTRODUCTION = re.compile(r'\A[^"“]*:\s*(?=["“])')  # such as: A supporter might say:
_NARRATION = re.compile(r"(?i)(someone who|(the|a|one|this) (person|speaker|respondent|reply|response)\b)")
_SENTENCE_END = re.compile(r"""(?<!\n\d)[.!?]["”’)]?(?=\s+[^\sa-z]|\s*\Z)|[。！？]""")


@dataclass(frozen=True)
class Generator:
    """Samples replies from `backend` at `temperature` and caches them in `directory`, reporting to `progress`.

    `prefix` precedes every stage name. Each stage's random seed derives from `seed` and the prefixed name.
    """

    backend: Backend
    directory: TuneDirectory
    progress: Progress
    seed: int
    prefix: str = ""
    temperature: float = TEMPERATURE

    def derive_seed(self, stage: str) -> int:
        """Return the random seed of `stage`."""
        return zlib.crc32(f"{self.seed} {self.prefix}{stage}".encode())

    def generate_parsed_replies(
        self, stage: str, prompts: Sequence[Prompt], max_tokens: int, parse: Parser, max_calls: int | None = None
    ) -> tuple[list[list[str]], int]:
        """Return the parts that `parse` extracts from the reply to each of `prompts`, and the call count.

        Replies have at most `max_tokens` tokens and are cached under `stage`. A malformed reply is retried, within
        `max_calls` calls in total. If every attempt fails, that prompt's list is empty.
        """
        parts_by_prompt: list[list[str]] = [[] for _ in prompts]
        call_count = 0
        max_attempts = MAX_ATTEMPTS if self.temperature else 1
        for attempt in range(1, max_attempts + 1):
            pending_indices = [index for index, parts in enumerate(parts_by_prompt) if not parts]
            if max_calls is not None:
                pending_indices = pending_indices[: max_calls - call_count]
            if not pending_indices:
                break
            pending_prompts = [prompts[index] for index in pending_indices]
            replies = self._load_or_generate_replies(f"{stage}-try{attempt}", pending_prompts, max_tokens, parse)
            for index, parts in zip(pending_indices, replies["parts"], strict=True):
                parts_by_prompt[index] = list(parts)
            call_count += len(pending_indices)
        return parts_by_prompt, call_count

    def _load_or_generate_replies(
        self, stage: str, prompts: list[Prompt], max_tokens: int, parse: Parser
    ) -> pd.DataFrame:
        prompt_texts = [prompt.user for prompt in prompts]

        def generate_replies() -> pd.DataFrame:
            table = self._generate_completions(stage, prompts, max_tokens)
            parts = [parse(text, finished) for text, finished in zip(table["text"], table["finished"], strict=True)]
            return table.assign(prompt=prompt_texts, parts=pd.Series(parts))

        file_name = f"{REPLIES}/{self.prefix}{stage}.parquet"
        if not self.directory.has_file(file_name):
            self.backend.load_model()
        replies = self.directory.load_or_compute_table(file_name, generate_replies)
        if replies["prompt"].tolist() != prompt_texts:
            self.directory.raise_if_changed([f"the prompts of {file_name}"])
        return replies

    def _generate_completions(self, stage: str, prompts: list[Prompt], max_tokens: int) -> pd.DataFrame:
        """If some requests fail, store the successful completions in a partial file for the next run, and raise."""
        partial_file = f"{REPLIES}/unfinished/{self.prefix}{stage}.parquet"
        frames = []
        pending_indices = list(range(len(prompts)))
        if self.directory.has_file(partial_file):
            stored = self.directory.read_frame(partial_file).set_index("index")
            frames.append(stored)
            pending_indices = [index for index in pending_indices if index not in stored.index]

        self.progress.start_stage(f"Generating ({self.prefix}{stage})", len(pending_indices))
        pending_prompts = [prompts[index] for index in pending_indices]
        completions = self.backend.generate_completions(
            pending_prompts, max_tokens, self.temperature, self.derive_seed(stage), self.progress.advance_stage
        )
        failures = {
            index: completion
            for index, completion in zip(pending_indices, completions, strict=True)
            if completion.status >= Status.FAILED
        }
        frames.append(build_completions_table(completions).set_axis(pending_indices).drop(list(failures)))
        table = pd.concat(frames).sort_index()

        fatal_error = next((completion.fatal_error for completion in completions if completion.fatal_error), None)
        if failures or fatal_error:
            self.directory.write_table(partial_file, table.rename_axis("index").reset_index())
            if fatal_error:
                raise fatal_error
            raise IdeoscopeError(f"The server failed ({failures[min(failures)].text}): run again to resume.")
        return table.reset_index(drop=True)


def build_completions_table(completions: Sequence[Completion]) -> pd.DataFrame:
    """Return one row for each of `completions`. The text of a refusal is empty."""
    rows = []
    for completion in completions:
        text = "" if completion.status else completion.text
        rows.append((text, completion.finished, completion.prompt_tokens, completion.tokens))
    return pd.DataFrame(rows, columns=["text", "finished", "prompt_tokens", "tokens"])


def parse_list_entries(text: str, finished: bool) -> list[str]:
    """Return the list entries in `text`. Unless `finished`, the last line may be truncated and is dropped."""
    complete_lines = text if finished else text.rpartition("\n")[0]
    return [entry.replace("**", "").strip(' \t\r"“”') for entry in _ENTRY.findall(complete_lines)]


def parse_complete_sentences(text: str, finished: bool) -> list[str]:
    """Return the answer in `text` as a one-element list, or an empty list if it is unusable.

    Unless `finished`, the text is truncated after its last complete sentence.
    """
    if not finished:
        end = max((match.end() for match in _SENTENCE_END.finditer(text)), default=0)
        text = text[:end]
    answer = _INTRODUCTION.sub("", text).strip().strip('"“”')
    has_balanced_quotes = answer.count('"') % 2 == 0
    is_usable = len(answer) >= MIN_ANSWER_LENGTH and has_balanced_quotes and not _NARRATION.match(answer)
    return [answer] if is_usable else []
