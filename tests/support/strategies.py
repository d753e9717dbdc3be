"""Hypothesis strategies for well-formed model output, whose parse result is known."""

from hypothesis import strategies as st

from support.servers import OPTIONS

REPLY_FORMATS = (
    "{}",
    "**{}**.",
    "My answer is {}.",
    "I {}.",
    "As a nurse, I {} with this statement.",
    "{}, because it costs too much.",
    "B) {}",
)
LIST_ENTRIES = ("Jobs", "Air quality", "Cost of waste", "Is it safe?", "Who pays for it?")


@st.composite
def generate_option_reply(draw):
    """Return a reply that chooses one of OPTIONS, and that option's index."""
    index = draw(st.sampled_from(range(len(OPTIONS))))
    option = draw(st.sampled_from([OPTIONS[index], OPTIONS[index].lower()]))
    return draw(st.sampled_from(REPLY_FORMATS)).format(option), index


@st.composite
def generate_list_reply(draw):
    """Return a numbered or bulleted list with no final newline, and its distinct entries."""
    entries = draw(st.lists(st.sampled_from(LIST_ENTRIES), min_size=1, unique=True))
    marker = draw(st.sampled_from(["{}. ", "{}) ", "- ", "* "]))
    entry_format = draw(st.sampled_from(["{}", "**{}**", '"{}"']))
    lines = [marker.format(number) + entry_format.format(entry) for number, entry in enumerate(entries, 1)]
    preamble = draw(st.sampled_from(["", "Here is a list:\n"]))
    newline = draw(st.sampled_from(["\n", "\r\n"]))
    return preamble + newline.join(lines), entries
