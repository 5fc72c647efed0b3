"""Any AudioSet classifier as a detector: a sliding window, and a map from its labels to tags."""

from collections.abc import Collection, Mapping
from itertools import batched
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import pipeline

from ..audio.io import Waveform, resample
from .base import SAMPLING_RATE

AUDIOSET_LABELS: Mapping[str, Collection[str]] = {
    "breath": ("Breathing", "Pant"),
    "sniff": ("Sniff", "Snort"),
    "laugh": ("Laughter", "Giggle", "Snicker", "Belly laugh", "Chuckle, chortle"),
    "cry": ("Crying, sobbing", "Whimper"),
    "cough": ("Cough",),
    "throat clearing": ("Throat clearing",),
    "sneeze": ("Sneeze",),
    "sigh": ("Sigh",),
    "gasp": ("Gasp",),
    "snore": ("Snoring",),
    "yawn": ("Yawn",),  # In AudioSet's ontology, but not among the usual 527 classes.
    "hum": ("Humming",),
    "moan": ("Wail, moan", "Groan"),
    "hiss": ("Hiss",),
    "burp": ("Burping, eructation",),
}
_WINDOW_FRAMES = 4
_BATCH_WINDOWS = 8


class AudioSetClassifier:
    """Hears one second around each quarter of a second."""

    frame_seconds = 0.25
    change_cost = 0.2

    def __init__(
        self, model: str, labels: Mapping[str, Collection[str]], threshold: float, device: torch.device | str | None
    ) -> None:
        self.pipeline: Any = pipeline("audio-classification", model, device=device, dtype=torch.float32)
        self.threshold = threshold
        known: Any = self.pipeline.model.config.id2label
        columns = {tag: [index for index, name in known.items() if name in names] for tag, names in labels.items()}
        self.columns = {tag: indices for tag, indices in columns.items() if indices}
        self.tags = tuple(self.columns)
        if not self.tags:
            raise ValueError(
                f"No label of '{model}' is in the label map: its labels begin {list(known.values())[:5]}. "
                "Pass Detector(labels={tag: [its labels]})."
            )

    @torch.inference_mode()
    def probabilities(self, waveform: Waveform) -> NDArray[np.float32]:
        """`(frames, 1 + tags)` for a 16 kHz waveform. Class 0, no tag, stays at the threshold."""
        extractor, model = self.pipeline.feature_extractor, self.pipeline.model
        waveform = resample(waveform, SAMPLING_RATE, extractor.sampling_rate)
        hop = round(self.frame_seconds * extractor.sampling_rate)
        padded = np.pad(waveform, ((_WINDOW_FRAMES - 1) * hop // 2, _WINDOW_FRAMES * hop))
        windows = (padded[start : start + _WINDOW_FRAMES * hop] for start in range(0, max(len(waveform), 1), hop))
        logits = [
            model(**extractor(list(batch), sampling_rate=extractor.sampling_rate, return_tensors="pt").to(model.device))
            .logits
            for batch in batched(windows, _BATCH_WINDOWS, strict=False)
        ]  # fmt: skip
        labels = torch.cat(logits).sigmoid().cpu().numpy()
        tags = [labels[:, indices].max(1) for indices in self.columns.values()]
        return np.stack([np.full(len(labels), self.threshold, np.float32), *tags], axis=1)
