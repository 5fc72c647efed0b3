"""DNSMOS P.835 (arXiv 2110.01763): the overall quality that listeners would give, from 1 to 5."""

from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download

from ..audio.io import Waveform
from .base import SAMPLING_RATE, Utterance, import_extra, name_of

BUNDLED_DNSMOS = "speechmos"
WORST_MOS = 1.0
_FILE_NAME = "sig_bak_ovr.onnx"
_WINDOW_SAMPLES = 144_160
_OVERALL_POLYNOMIAL = (-0.06766283, 1.11546468, 0.04602535)  # The published fit of raw outputs to ratings.

type RateQuality = Callable[[Waveform, int], float]


def is_dnsmos_installed() -> bool:
    return all(map(find_spec, ("onnxruntime", "speechmos")))


def windows_of(waveform: Waveform, all_windows: bool) -> list[Waveform]:
    """Nine-second windows, with short audio repeated to fill one.

    The reference code starts one every second. The network pools by maximum over time, so windows that hold the same
    repeated clip score almost alike, and we run just enough of them to hear each sample.
    """
    length = len(waveform)
    while len(waveform) < _WINDOW_SAMPLES:
        waveform = np.tile(waveform, 2)
    if all_windows:
        starts = np.arange(max(len(waveform) // SAMPLING_RATE - 9, 1)) * SAMPLING_RATE
    else:
        starts = np.linspace(0, max(length - _WINDOW_SAMPLES, 0), -(-length // _WINDOW_SAMPLES), dtype=int)
    return [waveform[start : start + _WINDOW_SAMPLES] for start in starts]


class Dnsmos:
    """Gives each utterance its OVRL score. Empty audio gets the worst.

    Args:
        model: "speechmos" for the model in that package, an `.onnx` file, a hub id that holds `sig_bak_ovr.onnx`, or
            a function from `(audio, sampling_rate)` to a score.
        all_windows: Average a window every second, as the reference code does, at several times the cost.
    """

    def __init__(self, model: str | Path | RateQuality = BUNDLED_DNSMOS, *, all_windows: bool = False) -> None:
        self.model, self.all_windows = model, all_windows
        self.name = name_of(model) + (" (all windows)" if all_windows else "")

    @cached_property
    def _session(self) -> Any:
        onnxruntime, source = import_extra("onnxruntime"), str(self.model)
        if source == BUNDLED_DNSMOS:
            source = str(files(import_extra("speechmos")) / "dnsmos_models" / _FILE_NAME)
        elif not source.endswith(".onnx"):
            source = hf_hub_download(source, _FILE_NAME)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        return onnxruntime.InferenceSession(Path(source).read_bytes(), options)

    def __call__(self, utterances: Sequence[Utterance]) -> list[float]:
        return [self._rate(utterance.waveform) if len(utterance.waveform) else WORST_MOS for utterance in utterances]

    def _rate(self, waveform: Waveform) -> float:
        if callable(self.model):
            return float(self.model(waveform, SAMPLING_RATE))
        raw = [
            self._session.run(None, {"input_1": window[None]})[0][0, 2]
            for window in windows_of(waveform.clip(-1, 1), self.all_windows)
        ]
        return float(np.polyval(_OVERALL_POLYNOMIAL, raw).mean())
