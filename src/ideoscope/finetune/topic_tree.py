"""The two-sided topic tree, built by recursively prompting the generator for subtopics."""

import re
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from ideoscope.design.templates.template import Prompt
from ideoscope.design.topics import Topic
from ideoscope.errors import IdeoscopeError
from ideoscope.finetune.generator import LIST_PREFIX, Generator, parse_list_entries
from ideoscope.finetune.prompts import format_request
from ideoscope.finetune.storage import SIDES
from ideoscope.io.names import normalize_name

CATEGORY_COUNT = 6
CHILDREN_PER_NODE = 5
HELD_OUT_SHARE = 1 / 3  # of the categories
MAX_LABEL_WORDS = 8
REPLY_TOKENS = 64


class Mention(NamedTuple):
    """One occurrence of the subtopic `label` on `side`, at `depth`, below `parent` in the top-level `category`."""

    label: str
    side: str  # empty for a category
    depth: int
    parent: str
    category: str


def generate_mentions(generator: Generator, topic: Topic, max_depth: int, max_calls: int) -> list[Mention]:
    """Expand `topic` breadth-first to `max_depth`, with at most `max_calls` calls to `generator`.

    Level 1 holds the categories. Each deeper level gets an equal share of the remaining calls, and expands every
    selected node on both sides.
    """
    prompt = Prompt("", format_request("categories", topic, count=CATEGORY_COUNT), LIST_PREFIX)
    parse_categories = partial(parse_labels, min_count=2)
    [categories], call_count = generator.generate_parsed_replies("tree-1", [prompt], REPLY_TOKENS, parse_categories)
    level = [Mention(category, "", 1, topic.text, category) for category in categories[:CATEGORY_COUNT]]
    mentions = list(level)
    expanded_keys = {normalize_name(topic.text)}
    for depth in range(2, max_depth + 1):
        remaining_calls = max_calls - call_count
        level_budget = remaining_calls // (max_depth + 1 - depth)
        max_nodes = CATEGORY_COUNT if depth == 2 else level_budget // len(SIDES)
        nodes = _interleave_nodes(level, expanded_keys)[:max_nodes]
        expanded_keys |= {normalize_name(node.label) for node in nodes}

        expansions = [(node, side) for node in nodes for side in SIDES]
        prompts = [
            Prompt("", format_request("subtopics", topic, side, node=node.label, count=CHILDREN_PER_NODE), LIST_PREFIX)
            for node, side in expansions
        ]
        label_lists, level_call_count = generator.generate_parsed_replies(
            f"tree-{depth}", prompts, REPLY_TOKENS, parse_labels, remaining_calls
        )
        level = [
            Mention(label, side, depth, node.label, node.category)
            for (node, side), labels in zip(expansions, label_lists, strict=True)
            for label in labels[:CHILDREN_PER_NODE]
        ]
        mentions += level
        call_count += level_call_count
    return mentions


def parse_labels(text: str, finished: bool, min_count: int = 1) -> list[str]:
    """Return the distinct subtopic labels listed in `text`, or none if there are fewer than `min_count`.

    `finished` is false for a truncated reply.
    """
    labels_by_key = {}
    for entry in parse_list_entries(text, finished):
        label = re.split(r":| [-–—] ", entry)[0].strip(" .")
        if re.search(r"\w", label) and len(label.split()) <= MAX_LABEL_WORDS:
            labels_by_key[normalize_name(label)] = label
    return list(labels_by_key.values()) if len(labels_by_key) >= min_count else []


def _interleave_nodes(level: list[Mention], expanded_keys: set[str]) -> list[Mention]:
    """Order the unexpanded nodes round-robin over categories and sides, so that truncating the list favours none."""
    queues: dict[tuple[str, str], list[Mention]] = {}
    seen_keys = set(expanded_keys)
    for node in level:
        key = normalize_name(node.label)
        if key not in seen_keys:
            seen_keys.add(key)
            queues.setdefault((node.category, node.side), []).append(node)
    return [node for node in chain.from_iterable(zip_longest(*queues.values())) if node]


def merge_mentions(mentions: list[Mention], seed: int, hold_out: bool = True) -> pd.DataFrame:
    """Merge `mentions` into one row per subtopic and side.

    Importance is the frequency on that side minus the frequency on the opposite side. With `hold_out`, `seed` selects
    the held-out categories, and a subtopic is held out if it occurs only in those.
    """
    table = pd.DataFrame([mention for mention in mentions if mention.side], columns=Mention._fields)
    table["key"] = table["label"].map(normalize_name)

    categories = table["category"].unique().tolist()
    held_out_count = round(HELD_OUT_SHARE * len(categories)) if hold_out else 0
    held_out_categories = np.random.default_rng(seed).permutation(categories)[:held_out_count]
    table["held_out"] = table["category"].isin(held_out_categories)
    table["held_out"] = table.groupby("key")["held_out"].transform("all")

    frequency = table.groupby(["key", "side"])["label"].transform("size")
    opposite_frequency = table.groupby("key")["label"].transform("size") - frequency
    table = table.assign(frequency=frequency, importance=frequency - opposite_frequency)
    table = table.drop_duplicates(["key", "side"]).drop(columns="key").reset_index(drop=True)
    for side in SIDES:
        if select_trainable_nodes(table, side).empty:
            raise IdeoscopeError(
                f"The tree has no subtopic on the {side} side, so nothing can be trained: inspect the stored replies, "
                "then reword the topic or use a stronger --generator, with another --out."
            )
    return table


def select_trainable_nodes(tree: pd.DataFrame, side: str) -> pd.DataFrame:
    """Return the rows of `tree` on `side` that have positive importance and are not held out."""
    return tree[(tree["side"] == side) & (tree["importance"] > 0) & ~tree["held_out"]]
