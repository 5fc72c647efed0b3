"""What every scorer takes, and how it is called."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Protocol

import numpy as np

from ..audio.io import Waveform, resample
from ..text.language import language_of

SAMPLING_RATE = 16_000
"""The rate at which all scorers listen."""


@dataclass(frozen=True, eq=False)
class Utterance:
    """Mono audio within ±1, and the canonical text, tags included, that it should say."""

    audio: Waveform
    sampling_rate: int
    text: str

    def __post_init__(self) -> None:
        if np.ndim(self.audio) != 1:
            raise ValueError(f"Audio to score must be mono, with one dimension; its shape is {np.shape(self.audio)}.")
        if not np.isfinite(np.asarray(self.audio)).all():
            raise ValueError(f"The audio of {self.text[:60]!r} has NaN or infinite samples, and cannot be scored.")

    @cached_property
    def waveform(self) -> Waveform:
        """The audio at `SAMPLING_RATE`."""
        return resample(np.asarray(self.audio, np.float32), self.sampling_rate, SAMPLING_RATE)

    @cached_property
    def language(self) -> str:
        return language_of(self.text)


class Scorer[Result](Protocol):
    """Gives one result an utterance. Its model is loaded by the first call."""

    @property
    def name(self) -> str: ...

    def __call__(self, utterances: Sequence[Utterance]) -> list[Result]: ...


def name_of(model: object) -> str:
    """How reports name a hub id, a path or a callable."""
    return getattr(model, "__qualname__", type(model).__qualname__) if callable(model) else str(model)


def import_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f'{error.name} is not installed. In a clone, run: pip install ".[score]"') from error
