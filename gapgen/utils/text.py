"""Escaping of untrusted text for terminals, Markdown and LaTeX, and plain-text tables."""

import re
import unicodedata
from collections.abc import Sequence

# An underscore between two alphanumeric characters is not Markdown syntax.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # Without braces, LaTeX would parse these as optional arguments or ligatures.
    **{character: f"{{{character}}}" for character in "[]-*'`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
_LATEX_ACCENT_COMMANDS = {
    "\N{COMBINING GRAVE ACCENT}": r"\`",
    "\N{COMBINING ACUTE ACCENT}": r"\'",
    "\N{COMBINING CIRCUMFLEX ACCENT}": r"\^",
    "\N{COMBINING TILDE}": r"\~",
    "\N{COMBINING DIAERESIS}": r"\"",
    "\N{COMBINING RING ABOVE}": r"\r",
    "\N{COMBINING CARON}": r"\v",
    "\N{COMBINING CEDILLA}": r"\c",
}
_COLUMN_SEPARATOR = "   "


def replace_unprintable(value: object) -> str:
    """Return `str(value)` with a space in place of each line break or control character."""
    return "".join(character if character.isprintable() else " " for character in str(value))


def escape_markdown(value: object) -> str:
    """Return one line of Markdown that renders as the literal text of `value`."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", replace_unprintable(value)).translate(_HTML_ENTITIES)


def escape_latex(value: object) -> str:
    """Return one line of ASCII that any TeX engine renders as the literal text of `value`.

    A character that the default fonts lack is written as its code point, such as `U+4E2D`.
    """
    text = unicodedata.normalize("NFC", replace_unprintable(value))
    return "".join(map(_escape_latex_character, text))


def format_text_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as lines with left-aligned columns."""
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        _COLUMN_SEPARATOR.join(map(str.ljust, row, column_widths, strict=True)).rstrip()
        for row in rows
    ]
    return "\n".join(lines)


def _escape_latex_character(character: str) -> str:
    if character.isascii():
        return _LATEX_ESCAPES.get(character, character)
    decomposed = unicodedata.normalize("NFD", character)
    base, accents = decomposed[0], decomposed[1:]
    if base.isascii() and accents in _LATEX_ACCENT_COMMANDS:
        return f"{_LATEX_ACCENT_COMMANDS[accents]}{{{base}}}"
    return f"U+{ord(character):X}"
