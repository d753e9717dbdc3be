"""How well clustering finds themes.

    python benchmarks/themes.py builtin 3000
    python benchmarks/themes.py PERSONAS.jsonl 10000

Prints each cluster's keywords and, where the personas have a `theme` column, the adjusted Rand index against it.
"""

import sys

from sklearn.metrics import adjusted_rand_score

from ideoscope.analysis.themes.clusters import group_personas
from ideoscope.design.personas.loader import load_personas, shuffle_personas
from ideoscope.storage.manifest import Grouping


def main(source: str, count: str) -> None:
    """Cluster `count` personas from `source`, and print the clusters."""
    personas = shuffle_personas(load_personas(source), seed=0)[: int(count)]
    groups = group_personas(personas, Grouping())
    for name, size in groups.names.value_counts().items():
        print(f"{size:6,}  {groups.keywords[name]}")
    if "theme" in personas:
        print(f"adjusted Rand index: {adjusted_rand_score(personas['theme'], groups.names):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
