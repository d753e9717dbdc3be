"""Inserting a label into a persona's description."""

import re

# An English article that opens the description, perhaps after "I am", "As" or a name and a comma.
_ARTICLE = re.compile(
    r"""
    \s*(?P<lead>
        (?i:as\ | i\ am\ | i['’]m\ | you\ are\ | i\ work\ as\ )
        | (?:(?:I\ am|I['’]m|My\ name\ is)\ )? (?:[A-Z][\w.'’-]*\ ){0,2}[A-Z][\w.'’-]*,\ (?=[at])
    )?
    (?P<article>(?i:an?|the|another))\s+
    (?!(?i:bit|little|few|lot|result|rule|matter|kind|sort|type|one|only|first|same|most|best)\b(?!-))
    """,
    re.VERBOSE,
)
_VOWEL_SOUND = re.compile(r"(?!eu|uni(?![nm])|us[eu]|ut[io]|ukr|one\b)[aeiou]|hono|hones|hour|heir", re.IGNORECASE)


def insert_label(persona: str, label: str) -> str:
    """Insert `label` after the leading article of `persona` ("a left leaning nurse"), as Bernardelle et al. do.

    A description with no such article, in any language, follows unchanged after a short sentence with the label. A
    label that contains `{persona}` is a template for the description.
    """
    if not label:
        return persona
    if "{persona}" in label:
        return label.replace("{persona}", persona)
    indefinite_article = "an" if _VOWEL_SOUND.match(label) else "a"
    match = _ARTICLE.match(persona)
    if not match:
        return f"{indefinite_article.capitalize()} {label} person. {persona}"
    article = match["article"]
    if article.lower() in ("a", "an"):
        article = article[0] + indefinite_article[1:]
    return f"{persona[: match.start('article')]}{article} {label} {persona[match.end() :]}"
