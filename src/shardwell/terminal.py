"""Keeps users' text from acting on a terminal."""

import re

# Control characters, line separators, the marks that reorder text, and the surrogates of undecodable file names.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def printable(text: str) -> str:
    """One line, with each active character spelled as its JSON escape. JSON stays valid and equal."""
    return _ACTIVE.sub(lambda match: _SHORT_ESCAPES.get(match[0]) or f"\\u{ord(match[0]):04x}", text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line) for line in text.split("\n"))
