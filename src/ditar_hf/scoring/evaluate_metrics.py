"""Our metrics as modules of the `evaluate` library. They download nothing."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar

import evaluate
import numpy as np
from datasets import Features, List, Value

from ..text.language import language_of
from .base import SAMPLING_RATE, Utterance
from .detector import match_tags
from .dnsmos import Dnsmos
from .judge import Rating
from .metrics import Figures, add_counts, counts_of, measure, tag_figures
from .positions import TOLERANCE, marks_of, units_of
from .selection import Scores
from .transcripts import compare


class _Metric(evaluate.Metric):
    inputs: ClassVar[dict[str, Any]] = {"predictions": Value("string"), "references": Value("string")}

    def __init__(self, keep_in_memory: bool = True, **kwargs: Any) -> None:
        super().__init__(keep_in_memory=keep_in_memory, **kwargs)

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=Features(self.inputs))


class ErrorRates(_Metric):
    """WER and CER of transcripts against texts, both normalised and without tags."""

    def _compute(self, predictions: Sequence[str], references: Sequence[str]) -> Figures:
        scores = (Scores(compare(text, heard)) for text, heard in zip(references, predictions, strict=True))
        return measure(scores, map(language_of, references))


class TagMetrics(_Metric):
    """Precision, recall, F1, coverage, CA-F1 and NTD. A prediction is the text with the tags that were heard in it.

    An empty prediction is an item that the system did not cover.
    """

    def _compute(self, predictions: Sequence[str], references: Sequence[str]) -> Figures:
        items = []
        for text, heard in zip(references, predictions, strict=True):
            language = language_of(text)
            wanted, found = marks_of(text, language), marks_of(heard or "", language)
            detection = match_tags(wanted, found, language, len(units_of(text, language)))
            items.append(counts_of(Scores(detection=detection) if heard else None))
        return tag_figures(add_counts(items))


class DnsmosMetric(_Metric):
    """The mean DNSMOS OVRL of waveforms at `sampling_rate`."""

    inputs: ClassVar[dict[str, Any]] = {"predictions": List(Value("float32"))}

    def _compute(
        self, predictions: Sequence[Sequence[float]], sampling_rate: int = SAMPLING_RATE, all_windows: bool = False
    ) -> Figures:
        utterances = [Utterance(np.asarray(audio, np.float32), sampling_rate, "") for audio in predictions]
        scores = Dnsmos(all_windows=all_windows)(utterances)
        return {"dnsmos": sum(scores) / len(scores) if scores else None}


class Track2Score(_Metric):
    """The NVVSpeech Challenge's score, from each utterance's five ratings and its language, "en" or "zh"."""

    inputs: ClassVar[dict[str, Any]] = {
        "predictions": {field.name: Value("float64") for field in fields(Rating)},
        "languages": Value("string"),
    }

    def _compute(self, predictions: Sequence[dict[str, float]], languages: Sequence[str]) -> Figures:
        if unknown := set(languages) - TOLERANCE.keys():
            raise ValueError(f"Languages must be 'en' or 'zh', not {sorted(unknown)}.")
        return {"track2_score": None} | measure((Scores(rating=Rating(**row)) for row in predictions), languages)
