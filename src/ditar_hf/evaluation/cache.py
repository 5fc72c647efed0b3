"""Scoring files so that no scorer hears a clip twice, in one run or in the next."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import batched
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..audio.io import read_audio
from ..scoring.base import SAMPLING_RATE, Utterance
from ..scoring.detector import Detector
from ..scoring.judge import Rating
from ..scoring.selection import Scores, Selector
from ..scoring.transcripts import Transcript
from .challenge import Item
from .journal import Journal, digest

_CLIPS_AT_ONCE = 64
_RESULT_OF: dict[str, Callable[[Any], Any]] = {
    "recognizer": lambda data: Transcript(**data),
    "dnsmos": float,
    "judge": lambda data: Rating(**data),
}


@dataclass(frozen=True)
class Clip:
    """An item's audio. `file` is None if the system gave none, and `complete` is False if it was cut off or ran on."""

    item: Item
    file: Path | None
    complete: bool = True


class ScoreCache:
    """Results by the scorer's name and the clip's audio and text.

    Those of functions, whose names say little, and of the detector, which is often retrained, last for this run only.
    """

    def __init__(self, folder: Path) -> None:
        self._journal = Journal(folder / "scores.jsonl")
        self._results: dict[tuple[object, str], Any] = {}

    def score(self, selector: Selector, clips: Sequence[Clip]) -> list[Scores | None]:
        present = [(clip.file, clip.item.text) for clip in clips if clip.file]
        scores: dict[tuple[Path | None, str], Scores] = {}
        with tqdm(total=len(present), desc="Scoring", unit="clip", disable=None, leave=False) as progress:
            for batch in batched(present, _CLIPS_AT_ONCE, strict=False):
                utterances = [Utterance(read_audio(file, SAMPLING_RATE), SAMPLING_RATE, text) for file, text in batch]
                keys = [digest(utterance.audio.tobytes(), utterance.text) for utterance in utterances]
                columns = [
                    self._run(kind, getattr(selector, kind), keys, utterances)
                    for kind in ("recognizer", "detector", "dnsmos", "judge")
                ]
                scores |= {clip: Scores(*row) for clip, *row in zip(batch, *columns, strict=True)}
                progress.update(len(batch))
        return [scores.get((clip.file, clip.item.text)) for clip in clips]

    def _run(self, kind: str, scorer: Any, keys: Sequence[str], utterances: Sequence[Utterance]) -> list[Any]:
        if scorer is None:
            return [None] * len(keys)
        lasts = not callable(scorer.model) and not isinstance(scorer, Detector)
        pending = {}
        for key, utterance in zip(keys, utterances, strict=True):
            if lasts and (saved := self._journal.entries.get(digest(kind, scorer.name, key))) is not None:
                self._results[scorer, key] = _RESULT_OF[kind](saved)
            elif (scorer, key) not in self._results:
                pending[key] = utterance
        for key, result in zip(pending, scorer(list(pending.values())), strict=True):
            self._results[scorer, key] = result
            if lasts and result is not None:
                self._journal.add(digest(kind, scorer.name, key), result if kind == "dnsmos" else asdict(result))
        return [self._results[scorer, key] for key in keys]
