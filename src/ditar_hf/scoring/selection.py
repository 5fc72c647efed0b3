"""Scoring candidates and ranking them: the paper's best-of-N."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from .base import Scorer, Utterance
from .detector import SHIPPED_DETECTOR, Detection, Detector, FindEvents
from .dnsmos import Dnsmos, RateQuality, is_dnsmos_installed
from .judge import Ask, Judge, Rating
from .recognizer import SELECTING_RECOGNIZER, Recognizer, Transcribe
from .transcripts import Transcript

WEIGHTS: Mapping[str, float] = {"judge": 0.40, "detector": 0.30, "recognizer": 0.20, "dnsmos": 0.10}
IF_INSTALLED = "auto"
_EPSILON = 1e-8


@dataclass(frozen=True)
class Scores:
    """What each scorer made of one utterance. None where a scorer is absent or gave no answer."""

    transcript: Transcript | None = None
    detection: Detection | None = None
    dnsmos: float | None = None
    rating: Rating | None = None

    @property
    def is_perfect(self) -> bool:
        """Every word and every tag was heard. False when neither the words nor the tags were checked."""
        checks = [self.transcript.has_every_word] if self.transcript else []
        checks += [not self.detection.missed] if self.detection else []
        return bool(checks) and all(checks)

    @property
    def merits(self) -> dict[str, float]:
        """The terms of the paper's sum, by scorer. More is better."""
        merits = {} if self.dnsmos is None else {"dnsmos": self.dnsmos}
        if self.transcript:
            merits["recognizer"] = -self.transcript.word_errors_without_sounds / max(self.transcript.words, 1)
        if self.detection:
            # A count, not a confidence: min-max scaling would let a hair of confidence outweigh a wrong word.
            merits["detector"] = 1 - self.detection.missed / max(self.detection.wanted, 1)
        if self.rating:
            merits["judge"] = self.rating.overall
        return merits

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        data: dict[str, Any] = asdict(self) | {"is_perfect": self.is_perfect}
        if self.transcript:
            data["transcript"] |= {"wer": self.transcript.wer, "cer": self.transcript.cer}
        if self.detection:
            data["detection"]["tags"] = list(data["detection"]["tags"])
        return data


def rank(candidates: Sequence[Scores], weights: Mapping[str, float] = WEIGHTS) -> list[float]:
    """`Σ weight · (m − min) / (max − min + ε)` for each candidate, over the scorers that answered for all of them."""
    merits, totals = [candidate.merits for candidate in candidates], [0.0] * len(candidates)
    for name, weight in weights.items():
        if merits and all(name in merit for merit in merits):
            values = [merit[name] for merit in merits]
            low, spread = min(values), max(values) - min(values) + _EPSILON
            totals = [total + weight * (value - low) / spread for total, value in zip(totals, values, strict=True)]
    return totals


class Selector:
    """Scores utterances, and ranks candidates for one text. No model is loaded before the first `score`.

    Each scorer is an instance of its class, whatever that class takes as `model` (a hub id or a function), or None
    to go without. DNSMOS is by default used where it is installed.

    Args:
        weights: Changes to `WEIGHTS`, by scorer.
    """

    def __init__(
        self,
        recognizer: Recognizer | str | Transcribe | None = SELECTING_RECOGNIZER,
        detector: Detector | str | FindEvents | None = SHIPPED_DETECTOR,
        dnsmos: Dnsmos | str | RateQuality | None = IF_INSTALLED,
        judge: Judge | str | Ask | None = None,
        weights: Mapping[str, float] = WEIGHTS,
        device: torch.device | str | None = None,
    ) -> None:
        for name, weight in weights.items():
            if name not in WEIGHTS or not 0 <= weight < math.inf:
                raise ValueError(f"{name}={weight} is not a weight: give 0 or more for any of {', '.join(WEIGHTS)}.")
        if dnsmos == IF_INSTALLED and not (dnsmos := Dnsmos() if is_dnsmos_installed() else None):
            warnings.warn(
                'Scoring without DNSMOS, which needs Python 3.14 and, in a clone, pip install ".[score]".', stacklevel=2
            )
        self.weights = {**WEIGHTS, **weights}
        self.recognizer: Recognizer | None = _build(Recognizer, recognizer, device=device)
        self.detector: Detector | None = _build(Detector, detector, device=device)
        self.dnsmos: Dnsmos | None = _build(Dnsmos, dnsmos)
        self.judge: Judge | None = _build(Judge, judge, device=device)
        if not self.names:
            raise ValueError("Every scorer is off. Keep one of recognizer, detector, dnsmos and judge.")

    @property
    def names(self) -> dict[str, str]:
        """The model behind each scorer that is present."""
        return {name: scorer.name for name in WEIGHTS if (scorer := getattr(self, name))}

    def score(self, utterances: Sequence[Utterance]) -> list[Scores]:
        scorers: list[Scorer[Any] | None] = [self.recognizer, self.detector, self.dnsmos, self.judge]
        columns: list[list[Any]] = [scorer(utterances) if scorer else [None] * len(utterances) for scorer in scorers]
        return [Scores(*row) for row in zip(*columns, strict=True)]

    def rank(self, candidates: Sequence[Scores]) -> list[float]:
        """Each candidate's total. The best has the highest."""
        return rank(candidates, self.weights)


def _build(kind: Callable[..., Any], model: object, **options: Any) -> Any:
    return (
        model if model is None or isinstance(model, Recognizer | Detector | Dnsmos | Judge) else kind(model, **options)
    )
