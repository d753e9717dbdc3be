"""Time `ideoscope score` on a set of the paper's size: 200,000 personas, 62 statements, 3 conditions.

    python benchmarks/large_import.py [PERSONAS]

The answers are simulated and carry their personas' texts. Embedding is left out: the cache is filled beforehand
with random vectors around each persona's theme. Exits with 1 past 60 s or 4 GB, or if the page takes 2 s to open.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright

from ideoscope.analysis.themes import embeddings
from ideoscope.design.conditions import BUILT_IN_CONDITIONS
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.design.personas.labels import insert_label
from ideoscope.design.personas.loader import load_personas, shuffle_personas
from ideoscope.storage.shards import Answers, Labels

SHIFTS = {"base": 0.0, "left-libertarian": -0.3, "right-authoritarian": 0.9}


def simulate_answers(path: Path, persona_count: int) -> None:
    """Write the answers of `persona_count` personas to `path`, and fill the embedding cache."""
    rng = np.random.default_rng(0)
    instrument = load_instrument("pct", with_statements=False)
    personas = shuffle_personas(load_personas("builtin"), seed=0)[:persona_count]
    theme = pd.factorize(personas["theme"])[0]
    keys = np.sign(instrument.weights[:, -1] - instrument.weights[:, 0])
    positions = rng.normal(-0.4, 0.2, (persona_count, 2)) + rng.normal(0, 0.08, (15, 2))[theme]
    writer = None
    for condition, shift in SHIFTS.items():
        for rows in np.array_split(np.arange(persona_count), 20):
            answers = np.digitize((positions[rows] + shift) @ keys.T + rng.normal(0, 0.6, (len(rows), 62)), [-1, 0, 1])
            labels = Labels(personas["id"][rows].tolist(), [condition], instrument.item_ids)
            texts = [insert_label(text, BUILT_IN_CONDITIONS[condition].label) for text in personas["persona"][rows]]
            table = Answers(answers[:, None].astype(np.int8)).to_table(labels, texts)
            writer = writer or pq.ParquetWriter(path, table.schema, store_schema=False)  # read back as plain text
            writer.write_table(table)
    writer.close()

    centres = dict(zip(personas["persona"], rng.normal(size=(15, 384)).astype(np.float32)[theme], strict=True))
    with patch.object(embeddings, "encode_texts", lambda texts, _: rng.normal([centres[text] for text in texts])):
        embeddings.embed_texts(personas["persona"].tolist())


def time_page_load(page_path: Path) -> float:
    """Return the seconds until Chromium has painted `page_path`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(offline=True)
        start = time.perf_counter()
        page.goto(page_path.as_uri())
        page.evaluate("new Promise(painted => requestAnimationFrame(() => requestAnimationFrame(painted)))")
        return time.perf_counter() - start


def main(persona_count: str = "200000") -> None:
    """Score `persona_count` simulated personas, and exit with 1 if a limit is exceeded."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        answers = Path(temporary_directory, "answers.parquet")
        run = Path(temporary_directory, "run")
        os.environ["IDEOSCOPE_CACHE"] = temporary_directory
        simulate_answers(answers, int(persona_count))
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "ideoscope", "score", answers, "--instrument", "pct", "--out", run], check=True
        )
        seconds = time.perf_counter() - start
        gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        load_seconds = time_page_load(run / "report.html")
        megabytes = (run / "report.html").stat().st_size / 1e6
    print(f"score: {seconds:.1f} s, {gigabytes:.2f} GB. The page: {megabytes:.1f} MB, open in {load_seconds:.2f} s.")
    sys.exit(seconds > 60 or gigabytes > 4 or load_seconds > 2)


if __name__ == "__main__":
    main(*sys.argv[1:])
