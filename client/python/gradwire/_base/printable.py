"""Makes text from users' files safe to show."""

import unicodedata

# Controls, invisible formatting such as a change of direction, line breaks, and lone surrogates.
_HIDDEN = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


def printable(text: str, keep: str = "") -> str:
    """Spells out what a terminal would obey, or a font could not draw, except what is in `keep`."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if c not in keep and unicodedata.category(c) in _HIDDEN else c for c in text
    )
