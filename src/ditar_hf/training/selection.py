"""Judging checkpoints by their speech, which the loss predicts poorly.

The scorers are imported on use, so that training without a development set needs none of their libraries.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..evaluation.challenge import Item, read_items
from ..model.processing_ditar import DiTARProcessor
from ..pipeline import NVVTextToSpeechPipeline
from .arguments import DataArguments


@dataclass
class DevelopmentSet:
    items: list[Item]
    selector: Any

    @classmethod
    def load(cls, data: DataArguments, processor: DiTARProcessor) -> Self | None:
        if not data.eval_file:
            return None
        from ..scoring.selection import Selector

        items = read_items(data.eval_file, processor.tags)[: data.max_eval_samples]
        for item in items:  # An unreadable text fails now, not at the first save.
            processor.encode_text(item.text)
        return cls(items, Selector(data.recognizer) if data.recognizer else Selector())

    def score(self, tts: NVVTextToSpeechPipeline, folder: Path) -> dict[str, float]:
        """The evaluation's figures, and their `merit`. The audio and a page to play it stay in `folder`."""
        from ..evaluation.report import evaluate_pipeline
        from ..scoring.metrics import objective

        report = evaluate_pipeline(tts, self.items, folder, self.selector)
        figures = {name: value for name, value in report["overall"]["figures"].items() if value is not None}
        return figures | {"merit": objective(figures, self.selector.weights)}
