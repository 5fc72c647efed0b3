"""Cutting long canonical text into pieces that a model can speak in one go."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

from .language import HAN
from .tags import TAG_PATTERN

_WINDOW = 4000  # sentencex takes quadratic time on text that is not ASCII, so it sees this many characters at once.
_CLOSERS = "\"'”’)）」』》"
# The places to cut an overlong sentence, best first. Each match ends at the cut.
_CUTS = (
    re.compile(rf"[.!?…][{_CLOSERS}]?\s|[。！？][{_CLOSERS}]?"),
    re.compile(rf"[;:][{_CLOSERS}]?\s|[；：—]|--\s?| [-–] "),
    re.compile(rf",[{_CLOSERS}]?\s|[，、][{_CLOSERS}]?|\)\s"),
    re.compile(r"\s(?=(?:and|but|or|because|which|while|when|that)\s)"),
    re.compile(rf"\s|[{HAN}](?=[{HAN}\[])|\](?=[\w\[])"),
)
_WORD = re.compile(r"[^\W_]")


def split_text(text: str, max_length: int, pack: bool = False) -> list[str]:
    """The sentences of canonical text, in pieces of at most `max_length` characters.

    A tag between two sentences opens the second; one that ends a paragraph closes the sentence before it. Tags are
    never cut, and every piece has a word or a tag, so text with neither gives `[]`. With `pack`, neighbouring
    sentences share a piece while they fit.
    """
    if max_length < 1:
        raise ValueError(f"max_length is {max_length}, but must be at least 1.")
    pieces: list[str] = []
    last_has_words = False
    for sentence in sentences(text):
        for part in _cut(re.sub(r"\s+", " ", sentence), max_length):
            has_words = bool(_WORD.search(TAG_PATTERN.sub("", part)))
            joins = pack or not has_words or not last_has_words
            if pieces and joins and len((pieces[-1] + part).strip()) <= max_length:
                pieces[-1] = pieces[-1].rstrip() + " " * (pieces[-1][-1:] == " " or part[0] == " ") + part.lstrip()
                last_has_words |= has_words
            else:
                pieces.append(part)
                last_has_words = has_words
    return [piece.strip() for piece in pieces if _WORD.search(piece) or TAG_PATTERN.search(piece)]


def sentences(text: str) -> list[str]:
    """The sentences of canonical text, which join to exactly that text."""
    from sentencex import segment  # Training on prepared data needs no splitter.

    masked, edges, start = _masked(text), [0], 0
    while start < len(text):
        window, found = masked[start : start + _WINDOW], [0]
        for sentence in segment("en", window):  # Its English rules split Chinese too; its Chinese rules break "Dr.".
            if (index := window.find(sentence, found[-1])) >= 0:
                found.append(index + len(sentence))
        inner = [start + edge for edge in found if 0 < edge < len(window)]
        edges += inner
        start = inner[-1] if inner and start + _WINDOW < len(text) else start + _WINDOW
    return [text[start:end] for start, end in pairwise([*edges, len(text)]) if start < end]


def _masked(text: str) -> str:
    """The text with nothing to cut at inside its tags."""
    return TAG_PATTERN.sub(lambda tag: f"[{'x' * len(tag[1])}]", text)


def _cut(sentence: str, max_length: int) -> Iterator[str]:
    masked, start, end = _masked(sentence), 0, len(sentence.rstrip())
    while end - start > max_length:
        cut = _best_cut(masked, start, end, max_length)
        yield sentence[start:cut]
        start = cut
    if start < len(sentence):
        yield sentence[start:]


def _best_cut(masked: str, start: int, end: int, max_length: int) -> int:
    """The best kind of cut that leaves neither side tiny, as near as it comes to making equal pieces."""
    limit = start + max_length
    even = start + (end - start) / math.ceil((end - start) / max_length)
    for pattern in _CUTS:
        margin = 0 if pattern is _CUTS[-1] else max_length // 6
        ends = (match.end() for match in pattern.finditer(masked, start, limit + 12))
        if cuts := [
            cut for cut in ends if start + margin < cut <= end - margin and cut - (masked[cut - 1] == " ") <= limit
        ]:
            return min(cuts, key=lambda cut: abs(cut - even))
    opened = masked.rfind("[", start, limit)
    if opened <= masked.rfind("]", start, limit):
        return limit
    return opened if opened > start else masked.find("]", opened) + 1 or limit
