"""Where a tag goes in a sentence, and where its sound goes in a recording."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..audio.events import loudness
from ..audio.io import Waveform
from ..text.language import HAN
from ..text.tags import TAGS

type Position = Literal["initial", "medial", "final"]

_WORD = re.compile(rf"[^\w\s]*(?:[{HAN}]|[^\s{HAN}]*[^\W{HAN}])[^\w\s]*")
_CLAUSE_END = re.compile(r"[,;:.!?][\"'”]? (?=\S)|[，；：。！？、]”?(?=\w)")
_FRAMES_PER_SECOND = 100
_PAUSE_FRAMES = 10
_PAUSE_LEVEL = 0.06  # Of the speech's loudness.
_PAUSE_TOLERANCE = 0.15  # How far a pause may be from its comma, as a share of the sentence.


def add_tags(
    words: Sequence[str],
    count: int,
    rng: np.random.Generator,
    tags: Sequence[str] = TAGS,
    position: Position | None = None,
) -> str:
    """The words as canonical text, with `count` tags drawn from `tags`, at `position` or anywhere."""
    words, size = list(words), len(words)
    if position is None:
        places = [rng.choice([0, size, rng.integers(size + 1)], p=[0.22, 0.22, 0.56]) for _ in range(count)]
    elif position == "medial" and size < 2:
        raise ValueError(f"A medial tag needs two words, but the text is {' '.join(words)!r}.")
    else:
        first, last = {"initial": (0, 0), "medial": (1, size - 1), "final": (size, size)}[position]
        places = list(rng.integers(first, last + 1, count))
    for place in sorted(places, reverse=True):
        words.insert(place, f"[{rng.choice(tags)}]")
    return join_words(words)


def split_words(text: str) -> list[str]:
    """English words and Chinese characters, each with its punctuation."""
    return [word for chunk in text.split() for word in _WORD.findall(chunk) or [chunk]]


def join_words(words: Sequence[str]) -> str:
    """Chinese takes no spaces."""
    wide = f"[{HAN}，。！？；：、]"
    return re.sub(f"(?<={wide}) | (?={wide})|(?<={wide}[”…]) ", "", " ".join(words))


def clause_pauses(text: str, speech: Waveform, sampling_rate: int) -> list[tuple[int, float]]:
    """`(index in text, seconds)` for each break between clauses that plainly has a pause of its own.

    With no alignment to go by, a break and a pause are paired only if each is the other's sole neighbour.
    """
    hop = sampling_rate // _FRAMES_PER_SECOND
    power = np.square(speech[: len(speech) // hop * hop]).reshape(-1, hop).mean(axis=1)
    sounding = np.flatnonzero(power > (_PAUSE_LEVEL * loudness(speech)) ** 2)
    gaps = np.flatnonzero(np.diff(sounding) > _PAUSE_FRAMES)
    breaks = np.array([match.end() for match in _CLAUSE_END.finditer(text)])
    near = np.abs(breaks[:, None] / len(text) - gaps / max(len(sounding), 1)) < _PAUSE_TOLERANCE
    paired = near & (near.sum(0) == 1) & (near.sum(1, keepdims=True) == 1)
    return [
        (int(breaks[which]), float(sounding[gaps[gap] : gaps[gap] + 2].mean()) / _FRAMES_PER_SECOND)
        for which, gap in np.argwhere(paired)
    ]
