"""A header or a title never becomes an entry of a file with one entry a line."""

import pytest

from ideoscope import InputError
from ideoscope.io.tables import read_list

ENTRIES = {
    "persona": ["A beekeeper", "A tram driver who sings", "An old judge"],
    "question": ["Is it safe?", "What does it cost?", "Who decides?"],
    "topic": ["tax", "nuclear power", "the death penalty"],
}


def read_lines(tmp_path, column, lines):
    path = tmp_path / "list.txt"
    path.write_text("\n".join(lines), encoding="utf-8")
    return read_list(path, column)


@pytest.mark.parametrize("column", ENTRIES)
@pytest.mark.parametrize(
    "heading",
    ["Description", "TEXT", "{}s\n", "{}_text", "Beschreibung", "# Wave 2", "{}s:", "Wave 2\n======", "{}"],
)
def test_a_header_is_skipped(tmp_path, column, heading):
    assert read_lines(tmp_path, column, [heading.format(column), *ENTRIES[column]]) == ENTRIES[column]


@pytest.mark.parametrize("column", ENTRIES)
@pytest.mark.parametrize(
    "title", ["Pilot study, spring wave\n", "The {}s of study 2", "id,description", "Wave 3", "Our sample:"]
)
def test_a_possible_title_is_refused_until_a_header_shows_that_it_is_an_entry(tmp_path, column, title):
    lines = [title.format(column), *ENTRIES[column]]
    with pytest.raises(InputError, match=r"line 1: .* looks like a title"):
        read_lines(tmp_path, column, lines)
    assert read_lines(tmp_path, column, [column, *lines]) == [lines[0].strip(), *ENTRIES[column]]


@pytest.mark.parametrize(
    ("column", "first_line"),
    [
        ("persona", "A profile writer"),
        ("persona", "A cook\n"),
        ("question", "Any questions?"),
        ("topic", "guns"),
        ("persona", "一位厨师"),
    ],
)
def test_an_ordinary_first_entry_is_kept(tmp_path, column, first_line):
    assert read_lines(tmp_path, column, [first_line, *ENTRIES[column]]) == [first_line.strip(), *ENTRIES[column]]


@pytest.mark.parametrize("line", ["Rural:", "**A retired nurse**", "Explain nuclear waste storage:"])
def test_a_later_line_that_may_be_a_heading_is_refused_and_never_dropped(tmp_path, line):
    lines = [*ENTRIES["persona"], line, "A cook"]
    with pytest.raises(InputError, match="line 4"):
        read_lines(tmp_path, "persona", lines)
    assert read_lines(tmp_path, "persona", ["persona", *lines]) == lines
