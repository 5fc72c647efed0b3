"""The shipped detector's network: log-mel frames in, a tag or none every 40 ms out."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from transformers.audio_utils import mel_filter_bank

from ..audio.events import loudness
from ..audio.io import Waveform
from .base import SAMPLING_RATE

MEL_BINS = 64
FFT_SAMPLES = 512
HOP_SAMPLES = 320
MELS_PER_FRAME = 2
_QUIETEST_LEVEL = 0.003  # Below this, audio is taken for silence and not raised to the level of speech.
_POWER_FLOOR = 0.01  # About 50 dB below the strong bands of speech: hides whether pauses are digital silence.


@cache
def _mel_filters() -> torch.Tensor:
    filters = mel_filter_bank(FFT_SAMPLES // 2 + 1, MEL_BINS, 50, 7800, SAMPLING_RATE, mel_scale="htk")
    return torch.from_numpy(filters).float()


def mel_power(waveform: Waveform) -> NDArray[np.float32]:
    """`(mels, MEL_BINS)` power of a 16 kHz waveform brought to unit loudness."""
    samples = torch.from_numpy(waveform / np.float32(max(loudness(waveform), _QUIETEST_LEVEL)))
    window = torch.hann_window(FFT_SAMPLES)
    spectrum = torch.stft(samples, FFT_SAMPLES, HOP_SAMPLES, window=window, pad_mode="constant", return_complex=True)
    return ((spectrum.real**2 + spectrum.imag**2).T @ _mel_filters()).numpy()


def _block(conv: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU())


class DetectorNetwork(nn.Module):
    """Convolutions over time and frequency, then dilated ones that hear 1.3 s each way. Class 0 is no tag."""

    frame_seconds = MELS_PER_FRAME * HOP_SAMPLES / SAMPLING_RATE
    change_cost = 5.0

    def __init__(self, tags: Sequence[str], width: int = 96) -> None:
        super().__init__()
        self.tags = tuple(tags)
        self.front = nn.Sequential(
            _block(nn.Conv2d(1, 16, (4, 5), (MELS_PER_FRAME, 2), (1, 2), bias=False)),
            _block(nn.Conv2d(16, 32, 3, (1, 2), 1, bias=False)),
            _block(nn.Conv2d(32, 48, 3, (1, 2), 1, bias=False)),
            nn.MaxPool2d((1, 2)),
            _block(nn.Conv2d(48, width, (1, MEL_BINS // 16), bias=False)),
        )
        self.context = nn.ModuleList(
            _block(nn.Conv2d(width, width, (3, 1), padding=(gap, 0), dilation=(gap, 1), bias=False))
            for gap in (1, 2, 4, 8, 16)
        )
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, len(tags) + 1))

    def forward(self, power: torch.Tensor) -> torch.Tensor:
        """`(batch, mels, MEL_BINS)` power to `(batch, mels // MELS_PER_FRAME, classes)` logits."""
        hidden = self.front((power[:, None] + _POWER_FLOOR).log() / 4)
        for layer in self.context:
            hidden = hidden + layer(hidden)
        return self.head(hidden[..., 0].mT)

    @torch.inference_mode()
    def probabilities(self, waveform: Waveform) -> NDArray[np.float32]:
        """`(frames, classes)` for a 16 kHz waveform."""
        power = nn.functional.pad(torch.from_numpy(mel_power(waveform)), (0, 0, 0, MELS_PER_FRAME - 1))
        return self(power[None])[0].softmax(-1).numpy()

    def save(self, file: str | Path) -> None:
        weights = {name: weight.contiguous() for name, weight in self.state_dict().items()}
        save_file(weights, file, metadata={"tags": json.dumps(self.tags)})

    @classmethod
    def load(cls, file: str | Path) -> Self:
        with safe_open(file, "pt") as opened:
            if not (tags := (opened.metadata() or {}).get("tags")):
                raise ValueError(f"'{file}' is not a detector: examples/train_detector.py writes one.")
        with torch.device("meta"):  # Random initial weights would move the global generator.
            network = cls(json.loads(tags))
        network.load_state_dict(load_file(file), assign=True)
        return network.eval()
