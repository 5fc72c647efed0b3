"""Examples made by splicing recorded vocalizations into a corpus's own speech."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np
from datasets import Dataset

from ..audio.events import loudness, splice, vary
from ..audio.io import Waveform
from .augment import Example, digest
from .columns import column, row_labels, tag_labels
from .corpus import audio_of
from .placement import Position, clause_pauses, join_words

SAMPLING_RATE = 24_000
LONGEST_CONTEXT_SECONDS = 12
_PAUSE_SEARCHES = 8


class Splicing:
    """Puts a varied clip before, inside or after an untagged recording, with speakers drawn evenly.

    A medial clip goes in the pause at a comma. If several recordings have none, it goes between two by one speaker.

    Args:
        corpus: From `load_corpus`.
        clips: Each tag's clips at `sampling_rate`, as `load_clips` gives them.
    """

    def __init__(
        self, corpus: Dataset, clips: Mapping[str, Sequence[Waveform]], sampling_rate: int = SAMPLING_RATE
    ) -> None:
        is_usable = column(corpus, "seconds").to_numpy() <= LONGEST_CONTEXT_SECONDS
        is_usable[tag_labels(corpus)[0].rows] = False
        if not len(rows := np.flatnonzero(is_usable)):
            raise ValueError(f"Splicing needs recordings without tags, of at most {LONGEST_CONTEXT_SECONDS} seconds.")
        speakers = row_labels(corpus, "speaker").codes[rows]
        order = np.argsort(speakers, kind="stable")
        self.groups = np.split(rows[order], np.flatnonzero(np.diff(speakers[order])) + 1)
        self.corpus, self.clips, self.sampling_rate = corpus, clips, sampling_rate
        checksums = {tag: [zlib.crc32(clip.tobytes()) for clip in group] for tag, group in clips.items()}
        self.identity = digest("splice", column(corpus, "text").take(rows).to_pylist(), checksums, sampling_rate)

    def __call__(self, tag: str, position: Position, turn: int, rng: np.random.Generator) -> Example:
        if not self.clips.get(tag):
            raise ValueError(f"There are no clips of [{tag}], only of: {', '.join(self.clips)}.")
        group = self.groups[rng.integers(len(self.groups))]
        if position == "medial":
            before, after, speech, seconds = self._two_parts(group, rng)
        else:
            text, speech = self._draw(group, rng)
            before, after = ("", text) if position == "initial" else (text, "")
            seconds = len(speech) / self.sampling_rate if before else 0.0
        clips = self.clips[tag]
        clip = vary(clips[int(rng.integers(len(clips)))], self.sampling_rate, loudness(speech), rng)
        audio, _ = splice(speech, [(seconds, tag, clip)], self.sampling_rate, rng)
        text = join_words([before, f"[{tag}]", after]).strip()
        return Example(text, self.corpus[int(group[0])]["speaker"], audio, self.sampling_rate)

    def _draw(self, group: np.ndarray, rng: np.random.Generator) -> tuple[str, Waveform]:
        row = self.corpus[int(rng.choice(group))]
        return row["text"], audio_of(row, self.sampling_rate)

    def _two_parts(self, group: np.ndarray, rng: np.random.Generator) -> tuple[str, str, Waveform, float]:
        """The text before and after a pause, the speech, and the second of that pause."""
        for _ in range(min(_PAUSE_SEARCHES, len(group))):
            text, speech = self._draw(group, rng)
            if pauses := clause_pauses(text, speech, self.sampling_rate):
                index, seconds = pauses[rng.integers(len(pauses))]
                return text[:index].strip(), text[index:], speech, seconds
        (before, first), (after, second) = self._draw(group, rng), self._draw(group, rng)
        return before, after, np.concatenate([first, second]), len(first) / self.sampling_rate
