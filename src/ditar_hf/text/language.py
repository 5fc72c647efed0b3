"""Telling English from Mandarin."""

import re
from typing import Literal

from .tags import TAG_PATTERN

type Language = Literal["en", "zh"]

HAN = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
"""The Chinese characters, as ranges for a regular expression's character class."""

HAN_PATTERN = re.compile(f"[{HAN}]")
_LATIN_WORD = re.compile(r"[A-Za-zÀ-ÖØ-öø-ɏ][A-Za-zÀ-ÖØ-öø-ɏ'’]*")


def language_of(text: str, default: Language = "en") -> Language:
    """Mandarin unless English words outnumber Chinese characters. Tags do not count; text with neither is `default`."""
    text = TAG_PATTERN.sub(" ", text)
    characters, words = len(HAN_PATTERN.findall(text)), len(_LATIN_WORD.findall(text))
    if not characters and not words:
        return default
    return "en" if words > characters else "zh"
