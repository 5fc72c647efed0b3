"""Where tags stand in a text, where sounds fall in it, and which of them match (NVV-SuperBench, arXiv 2604.16211).

A position is the number of units before a tag: words in English, and characters, punctuation included, in Mandarin.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..audio.events import Event
from ..audio.io import Waveform
from ..text.language import HAN
from ..text.tags import TAG_PATTERN, strip_tags
from .base import SAMPLING_RATE

TOLERANCE = {"en": 2, "zh": 5}
"""How many units from its place a sound may be."""

_FRAMES_PER_SECOND = 50
_PAUSE_POWER = 10**-2.8  # Relative to loud speech.
_LETTERS_PER_SYLLABLE = 3
_SYLLABLE = re.compile(rf"[\d{HAN}]")


class Mark(NamedTuple):
    tag: str
    position: int


def units_of(text: str, language: str) -> list[str]:
    words = strip_tags(text).split()
    return words if language == "en" else list("".join(words))


def marks_of(text: str, language: str) -> list[Mark]:
    marks, position, start = [], 0, 0
    for tag in TAG_PATTERN.finditer(text):
        position += len(units_of(text[start : tag.start()], language))
        marks.append(Mark(tag[1], position))
        start = tag.end()
    return marks


def place_events(events: Sequence[Event], waveform: Waveform, units: Sequence[str]) -> list[int]:
    """Each event's position: where the share of the letters behind equals the share of the speech behind.

    Pauses and events do not count as speech. This needs no word times, so it works with any recogniser or none.
    """
    hop = SAMPLING_RATE // _FRAMES_PER_SECOND
    power = np.square(np.pad(waveform, (0, hop - len(waveform) % hop))).reshape(-1, hop).mean(1)
    speaking = power > _PAUSE_POWER * np.quantile(power, 0.95)
    starts = [min(max(round(event.start * _FRAMES_PER_SECOND), 0), len(power)) for event in events]
    for start, event in zip(starts, events, strict=True):
        speaking[start : round(event.end * _FRAMES_PER_SECOND)] = False
    spoken = np.cumsum([0, *speaking])
    written = np.cumsum([0, *map(_length_in_letters, units)])
    targets = spoken[starts] / max(spoken[-1], 1) * written[-1]
    # Among equal places, the last: a sound follows the punctuation.
    return np.searchsorted((written[:-1] + written[1:]) / 2, targets, side="right").tolist()


def _length_in_letters(unit: str) -> int:
    return sum(map(str.isalnum, unit)) + (_LETTERS_PER_SYLLABLE - 1) * len(_SYLLABLE.findall(unit))


def match_marks(wanted: Sequence[Mark], found: Sequence[Mark], tolerance: int) -> dict[int, int]:
    """Indices in `wanted` to indices in `found`: the most pairs of one tag, then the least distance in all."""
    pairs: dict[int, int] = {}
    for tag in {mark.tag for mark in wanted}:
        left, right = (
            sorted((mark.position, index) for index, mark in enumerate(marks) if mark.tag == tag)
            for marks in (wanted, found)
        )
        # On a line, some best matching has no crossing pairs. Cells hold (pairs, -distance, the pairs as a chain).
        row: list[tuple[int, int, tuple]] = [(0, 0, ())] * (len(right) + 1)
        for position, index in left:
            above, row = row, row[:1]
            for column, (other_position, other_index) in enumerate(right):
                options = [above[column + 1], row[column]]
                if (distance := abs(position - other_position)) <= tolerance:
                    count, closeness, chain = above[column]
                    options.append((count + 1, closeness - distance, (index, other_index, chain)))
                row.append(max(options, key=lambda option: option[:2]))
        chain = row[-1][2]
        while chain:
            index, pairs[index], chain = chain
    return pairs
