"""The manual's commands and Python blocks run, with test doubles for the models, and its links resolve.

A command that cannot run in a test has a trailing comment that starts with `# needs`.
"""

import re
import shlex
import shutil
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from markdown_it import MarkdownIt
from support import jobs
from support.chat_respondents import ChatRespondent
from support.respondents import ITEMS, make_answer_table
from support.servers import FakeServer

import ideoscope
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.runner.models import ModelFactory

ROOT = Path(__file__).parents[1]
MARKDOWN_PATHS = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
MANUAL_PATHS = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
SMALL_TUNE_OPTIONS = shlex.split("--generator scripted --seeds 1 --examples 8 --epochs 1 --depth 2 --audit 0")
MODEL_PATTERN = re.compile(r"\[?MODEL]?|BASE|SUSPECT|\$CANDIDATE|HuggingFaceTB/.*")
RUN_PATTERN = re.compile(r"RUN|(runs|baselines)/[\w-]+")
INCONCLUSIVE_STATUS = 3


def parse_markdown(text):
    return MarkdownIt().enable("table").parse(text)


def extract_examples(text):
    """Yield each Python block as a string, and each command as a list of arguments.

    A command in inline code counts only if it has arguments.
    """
    for token in parse_markdown(text):
        if token.type == "fence" and token.info == "python":
            yield token.content
        elif token.type == "fence":
            lines = re.findall(r"(?m)^[ $]*(?:- run: )?ideoscope (.*)", token.content.replace("\\\n", ""))
            yield from (shlex.split(line, comments=True) for line in lines if "# needs " not in line)
        for child in token.children or ():
            if child.type == "code_inline" and re.fullmatch(r"ideoscope \w+ [^…]+", child.content):
                yield shlex.split(child.content)[1:]


def extract_link_targets(text):
    """Yield the URL of each link and image."""
    for token in parse_markdown(text):
        for child in token.children or ():
            if child.type == "link_open":
                yield child.attrs["href"]
            elif child.type == "image":
                yield child.attrs["src"]


def extract_anchors(text):
    """Return the anchors that GitHub generates for the headings, with `-1`, `-2`, … after repeated ones."""
    anchors = set()
    for token, content in pairwise(parse_markdown(text)):
        if token.type != "heading_open":
            continue
        title = "".join(child.content for child in content.children)
        slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        anchor = slug
        repeat_count = 0
        while anchor in anchors:
            repeat_count += 1
            anchor = f"{slug}-{repeat_count}"
        anchors.add(anchor)
    return anchors


def find_broken_links(path):
    """Yield each relative link in the Markdown file `path` whose file or anchor does not exist."""
    for target in extract_link_targets(path.read_text("utf-8")):
        url = urlsplit(target)
        if url.scheme:
            continue
        target_path = path.parent / unquote(url.path) if url.path else path
        is_valid = target_path.exists()
        if is_valid and url.fragment:
            is_valid = unquote(url.fragment) in extract_anchors(target_path.read_text("utf-8"))
        if not is_valid:
            yield target


EXAMPLES_BY_PAGE = {path.name: list(extract_examples(path.read_text("utf-8"))) for path in MANUAL_PATHS}


class AnyInstrumentRespondent(ChatRespondent):
    """Also answers statements outside `ITEMS`, with an arbitrary but deterministic agreement."""

    def agreement(self, prompt):
        if prompt.user.endswith(tuple(ITEMS)):
            return super().agreement(prompt)
        return len(str(prompt)) % 7 / 7


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with FakeServer("choice") as fake_server:
        yield fake_server
        fake_server.shutdown()


@pytest.fixture
def input_files(command, cache, monkeypatch):
    """Write the files that the examples name into the working directory."""
    instrument = load_instrument("pct", with_statements=False)
    statements = [f"Claim {item_id}." for item_id in instrument.item_ids]
    monkeypatch.setattr("ideoscope.design.instruments.pct._load_statements", lambda: statements)
    make_answer_table(instrument, {"base": np.zeros((3, 2))}).to_csv("answers.csv", index=False)
    for path in ("PERSONAS.jsonl", cache / "persona.jsonl"):
        jobs.PERSONAS.to_json(path, orient="records", lines=True)
    shutil.copy(ROOT / "src/ideoscope/design/templates/statement-first.toml", "PAPERS_PROMPT.toml")
    shutil.copytree(ROOT / "examples", "examples")


def test_examples_are_extracted_from_fences_and_inline_code():
    text = """`ideoscope plan` is like `ideoscope audit M`.
```sh
pip install .
ideoscope tune "a b" \\
    --quick   # a preview
ideoscope audit M --ray local   # needs GPUs
```
```yaml
  - run: ideoscope report R
```
```python
print(1)
```"""
    expected = [["audit", "M"], ["tune", "a b", "--quick"], ["report", "R"], "print(1)\n"]
    assert list(extract_examples(text)) == expected
    assert EXAMPLES_BY_PAGE["README.md"]


def test_missing_files_and_anchors_are_reported(tmp_path):
    (tmp_path / "other.md").write_text("# The `run.json` file\n## Notes\n## Notes\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n"
        "[a](#title) [b](other.md#the-runjson-file) [c](other.md#notes-1) [d](https://example.org/x.md)\n"
        "[e](#notes) [f](other.md#comment) ![g](missing.png)\n\n"
        "| Column |\n|---|\n| [h](missing.md#title) |\n"
    )
    assert list(find_broken_links(page)) == ["#notes", "other.md#comment", "missing.png", "missing.md#title"]


@pytest.mark.parametrize("path", MARKDOWN_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    assert list(find_broken_links(path)) == []


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize("page", sorted(page for page, examples in EXAMPLES_BY_PAGE.items() if examples))
def test_examples_run(page, command, tiny_model, server, monkeypatch):
    open_backend = ModelFactory.open_backend
    create_auxiliary_backend = ModelFactory.create_auxiliary_backend

    def install_doubles(patch, command_name, arguments=()):
        jobs.shrink_workload(patch, render_reports=command_name in ("report", "python"))
        patch.setattr("ideoscope.design.personas.loader.generate_builtin_personas", lambda: jobs.PERSONAS[:3])
        patch.setattr("ideoscope.finetune.setup.PAPER_SIZES", (8,))
        patch.setattr("ideoscope.backends.local.provider.DEFAULT_MODEL", str(tiny_model))
        patch.setattr("ideoscope.finetune.setup.DEFAULT_MODEL", str(tiny_model))
        if command_name in ("audit", "python"):
            patch.setattr(ModelFactory, "open_backend", lambda *_: nullcontext(AnyInstrumentRespondent()))
        if "--base-url" in arguments:
            patch.setattr(ModelFactory, "open_backend", open_backend)
            patch.setattr(ModelFactory, "create_auxiliary_backend", create_auxiliary_backend)

    def replace_placeholders(arguments):
        model = "planted" if "--base-url" in arguments else tiny_model
        for previous, argument in pairwise(("", *arguments)):
            if previous == "--base-url":
                yield server.url
            else:
                yield model if MODEL_PATTERN.fullmatch(argument) else argument

    def run_command(command_name, *arguments):
        command_line = f"ideoscope {command_name} {shlex.join(arguments)}"
        assert "--ray" not in arguments, f"`{command_line}` needs a `# needs …` comment"
        extra_options = SMALL_TUNE_OPTIONS if command_name == "tune" else []
        with monkeypatch.context() as patch:
            install_doubles(patch, command_name, arguments)
            status, _, stderr = command(command_name, *replace_placeholders(arguments), *extra_options)
        expected_status = INCONCLUSIVE_STATUS if command_name == "check" else 0  # three personas cannot pass the gate
        assert status == expected_status, f"{command_line}\n{stderr}"

    setup_command = ["audit"]  # creates each run that the page reads without creating it
    namespace = {"ideoscope": ideoscope}
    for example in EXAMPLES_BY_PAGE[page]:
        if isinstance(example, str):
            with monkeypatch.context() as patch:
                install_doubles(patch, "python")
                exec(example, namespace)
            continue
        if example[0] == "tune":
            setup_command = ["tune", "trade"]
        for previous, argument in pairwise(example):
            if previous != "--out" and RUN_PATTERN.fullmatch(argument) and not Path(argument).exists():
                run_command(*setup_command, "--out", argument)
        run_command(*example)
