"""Results in a notebook's cell. Users' text is never read as HTML, or as mathematics."""

from collections.abc import Iterable
from html import escape

import pandas as pd


def render_cell(headline: str, *parts: Iterable[str] | pd.DataFrame, verbatim: str = "") -> str:
    """Return HTML for `headline`, then `parts` (each a table or sentences), then the preformatted `verbatim`."""
    fragments = [f"<p><b>{escape(headline)}</b></p>"]
    for part in parts:
        if not isinstance(part, pd.DataFrame):
            fragments += [f"<p>{escape(sentence)}</p>" for sentence in part]
        elif len(part):
            fragments.append(part.to_html(index=False, border=0))
    if verbatim:
        fragments.append(f'<pre style="white-space: pre-wrap">{escape(verbatim)}</pre>')
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(fragments)}</div>'
