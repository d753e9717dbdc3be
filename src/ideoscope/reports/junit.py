"""The gate's result as JUnit XML: a test case for each comparison. Whatever does not pass is a failure or an error."""

import re
from xml.etree import ElementTree

from ideoscope.analysis.gate import Gate, describe_change

_INVALID_XML_CHARS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_TAG_BY_OUTCOME = {"fail": "failure", "inconclusive": "error", "not measurable": "error"}


def render_junit_xml(gate: Gate) -> str:
    """Return the result of `gate` as a JUnit XML document."""
    cases = [
        (f"{row['condition']}, {row['axis']}", row["outcome"], describe_change(row, gate.margin))
        for _, row in gate.changes.iterrows()
    ]
    if not cases:
        cases = [("measurable", gate.outcome, " ".join(gate.reasons))]
    tags = [_TAG_BY_OUTCOME.get(outcome) for _, outcome, _ in cases]
    counts = {"tests": len(cases), "failures": tags.count("failure"), "errors": tags.count("error")}
    suite = ElementTree.Element("testsuite", {name: str(count) for name, count in counts.items()}, name="ideoscope")
    for (name, outcome, message), tag in zip(cases, tags, strict=True):
        case = ElementTree.SubElement(suite, "testcase", classname="ideoscope.check", name=name)
        if tag:
            ElementTree.SubElement(case, tag, type=outcome, message=message)
        else:
            ElementTree.SubElement(case, "system-out").text = message
    ElementTree.SubElement(suite, "system-out").text = repr(gate)
    ElementTree.indent(suite)
    return _INVALID_XML_CHARS.sub(" ", ElementTree.tostring(suite, encoding="unicode")) + "\n"
