"""Finding nonverbal vocalizations in speech: which tag, when, and where in the text."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ..audio.events import Event
from ..audio.io import Waveform
from .audioset import AUDIOSET_LABELS, AudioSetClassifier
from .base import SAMPLING_RATE, Utterance, name_of
from .detector_network import DetectorNetwork
from .positions import TOLERANCE, Mark, marks_of, match_marks, place_events, units_of

SHIPPED_DETECTOR = "shipped"
_SHIPPED_FILE = Path(__file__).with_name("detector.safetensors")
_LEAST_PROBABILITY = 0.01

type FindEvents = Callable[[Waveform, int], Sequence[Event]]


@dataclass(frozen=True)
class TagResult:
    """A tag of the text, a sound in the audio, or both when they match. Times are in seconds."""

    tag: str
    wanted_position: int | None
    position: int | None = None
    start: float | None = None
    end: float | None = None

    @property
    def is_match(self) -> bool:
        return self.wanted_position is not None and self.position is not None


@dataclass(frozen=True)
class Detection:
    """The text's tags in order, then the sounds that match none. `units` is the length of the text."""

    tags: tuple[TagResult, ...]
    units: int

    @property
    def wanted(self) -> int:
        return sum(result.wanted_position is not None for result in self.tags)

    @property
    def missed(self) -> int:
        return sum(result.position is None for result in self.tags)


def match_tags(
    wanted: Sequence[Mark], found: Sequence[Mark], language: str, units: int, events: Sequence[Event] = ()
) -> Detection:
    """`events`, if given, are the times of `found`."""
    times: list[tuple] = [(event.start, event.end) for event in events] or [()] * len(found)
    pairs = match_marks(wanted, found, TOLERANCE[language])
    results = [
        TagResult(*mark, found[pairs[index]].position, *times[pairs[index]]) if index in pairs else TagResult(*mark)
        for index, mark in enumerate(wanted)
    ]
    extra = sorted(set(range(len(found))) - set(pairs.values()))
    results += [TagResult(found[index].tag, None, found[index].position, *times[index]) for index in extra]
    return Detection(tuple(results), units)


def decode_events(probabilities: NDArray, tags: Sequence[str], frame_seconds: float, change_cost: float) -> list[Event]:
    """The likeliest path through `(frames, 1 + tags)` probabilities, where class 0 is no tag.

    Starting or ending an event costs `change_cost` nats, which removes flickers and keeps a sound in one piece.
    """
    is_tag = np.arange(len(tags) + 1) > 0
    costs = change_cost * (is_tag[:, None] * 1.0 + is_tag) * (1 - np.eye(len(is_tag)))
    totals, sources = -costs[0], []
    for frame in np.log(np.maximum(probabilities, _LEAST_PROBABILITY)):
        options = totals[:, None] - costs
        sources.append(options.argmax(0))
        totals = options.max(0) + frame
    path = [int((totals - costs[0]).argmax())]
    for source in sources[:0:-1]:
        path.append(source[path[-1]])
    events, end = [], 0
    for state, run in groupby(reversed(path)):
        start, end = end, end + len(list(run))
        if state:
            events.append(Event(tags[state - 1], round(start * frame_seconds, 3), round(end * frame_seconds, 3)))
    return events


class Detector:
    """Finds vocalizations and matches them with the text's tags. A tag that the model lacks is not scored.

    Args:
        model: "shipped", a `.safetensors` file from examples/train_detector.py, the hub id or folder of an AudioSet
            classifier, or a function from `(audio, sampling_rate)` to `Event`s.
        labels: For a classifier, the labels that count as each tag.
        threshold: For a classifier, the probability at which a label counts.
    """

    def __init__(
        self,
        model: str | Path | FindEvents = SHIPPED_DETECTOR,
        *,
        labels: Mapping[str, Collection[str]] = AUDIOSET_LABELS,
        threshold: float = 0.2,
        device: torch.device | str | None = None,
    ) -> None:
        if not 0 < threshold < 1:
            raise ValueError(f"The detector's threshold is {threshold}; give a probability between 0 and 1.")
        self.model, self.labels, self.threshold, self.device = model, labels, threshold, device
        self.name = name_of(model)

    @cached_property
    def _classifier(self) -> DetectorNetwork | AudioSetClassifier:
        if self.name == SHIPPED_DETECTOR:
            return DetectorNetwork.load(_SHIPPED_FILE)
        if self.name.endswith(".safetensors"):
            return DetectorNetwork.load(self.name)
        return AudioSetClassifier(self.name, self.labels, self.threshold, self.device)

    def find_events(self, waveform: Waveform) -> list[Event]:
        """The vocalizations in a 16 kHz waveform, in order."""
        if not len(waveform):
            return []
        if callable(self.model):
            return sorted(self.model(waveform, SAMPLING_RATE), key=lambda event: event.start)
        model = self._classifier
        return decode_events(model.probabilities(waveform), model.tags, model.frame_seconds, model.change_cost)

    def __call__(self, utterances: Sequence[Utterance]) -> list[Detection]:
        return [self._detect(utterance) for utterance in utterances]

    def _detect(self, utterance: Utterance) -> Detection:
        events, units = self.find_events(utterance.waveform), units_of(utterance.text, utterance.language)
        positions = place_events(events, utterance.waveform, units)
        found = [Mark(event.tag, position) for event, position in zip(events, positions, strict=True)]
        wanted = [
            mark
            for mark in marks_of(utterance.text, utterance.language)
            if callable(self.model) or mark.tag in self._classifier.tags
        ]
        return match_tags(wanted, found, utterance.language, len(units), events)
