"""Fitting audio to a recogniser's window: long clips are cut, and short ones can share a window."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import jiwer
import numpy as np

from ..audio.io import Waveform
from .base import SAMPLING_RATE
from .transcripts import WORD

WINDOW_SAMPLES = 30 * SAMPLING_RATE
GAP_SAMPLES = SAMPLING_RATE * 3 // 5
_PACKED_SAMPLES = 28 * SAMPLING_RATE  # Whisper tends to leave out a sentence that touches the window's end.
_PAUSE_SAMPLES = SAMPLING_RATE // 5
_OPEN_WINDOWS = 16
_SENTENCE_ENDS = tuple('.?!。？！"”')


def cut_at_pauses(waveform: Waveform) -> list[Waveform]:
    """Pieces that fit a window, each cut at the quietest moment of the window's last third."""
    pieces, earliest = [], WINDOW_SAMPLES * 2 // 3
    while len(waveform) > WINDOW_SAMPLES:
        power = np.square(waveform[earliest:WINDOW_SAMPLES]).reshape(-1, _PAUSE_SAMPLES).sum(1)
        cut = earliest + int(power.argmin()) * _PAUSE_SAMPLES + _PAUSE_SAMPLES // 2
        pieces.append(waveform[:cut])
        waveform = waveform[cut:]
    return [*pieces, waveform]


def share_windows(lengths: Sequence[int], texts: Sequence[str]) -> list[list[int]]:
    """Group clips by index. Equal texts never share a window: one reading would prompt the next."""
    groups: list[list[int]] = []
    keys = [tuple(filter(None, _keys(WORD.findall(text)))) for text in texts]
    for index, length in enumerate(lengths):
        for group in groups[-_OPEN_WINDOWS:]:
            fits = sum(lengths[other] + GAP_SAMPLES for other in group) + length <= _PACKED_SAMPLES
            if fits and keys[index] and all(keys[other] and keys[other] != keys[index] for other in group):
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def join(waveforms: Sequence[Waveform]) -> Waveform:
    return np.concatenate([np.pad(waveform, (0, GAP_SAMPLES)) for waveform in waveforms])[:-GAP_SAMPLES]


def divide_transcript(heard: str, texts: Sequence[str]) -> list[str]:
    """Give each of the joined clips its part of their transcript. No word is lost or changed."""
    found = [word for word in WORD.finditer(heard) if any(map(str.isalnum, word[0]))]
    references = [list(filter(None, _keys(WORD.findall(text)))) for text in texts]
    chunks = jiwer.process_words(
        " ".join(word for words in references for word in words), " ".join(_keys([word[0] for word in found]))
    ).alignments[0]
    starts = [0, *(word.start() for word in found[1:]), len(heard)] if found else [0]
    cuts = []
    for boundary in accumulate(map(len, references[:-1])):
        options = _cuts_at(boundary, chunks)
        after_sentence = (cut for cut in options if heard[: starts[cut]].rstrip().endswith(_SENTENCE_ENDS))
        cuts.append(starts[next(after_sentence, options[-1])])
    return [heard[start:end].strip() for start, end in pairwise([0, *sorted(cuts), len(heard)])]


def _keys(words: Sequence[str]) -> list[str]:
    return ["".join(filter(str.isalnum, word.casefold())) for word in words]


def _cuts_at(boundary: int, chunks: Sequence[jiwer.AlignmentChunk]) -> list[int]:
    """The places in the transcript that the alignment allows for a place in the reference."""
    cuts: set[int] = set()
    for chunk in chunks:
        if chunk.ref_start_idx <= boundary <= chunk.ref_end_idx:
            if chunk.type in ("insert", "delete"):
                cuts.update(range(chunk.hyp_start_idx, chunk.hyp_end_idx + 1))
            else:
                cuts.add(chunk.hyp_start_idx + boundary - chunk.ref_start_idx)
    return sorted(cuts) or [0]
