"""The progress of one text through the model: its sentences, their takes, and which take is kept."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..audio.io import Waveform
from ..model.generation_ditar import MAX_SEED, Chunk
from ..model.stepping import Sampling
from ..model.voice import Voice

if TYPE_CHECKING:
    from ..scoring.selection import Scores, Selector

RETRIES = 2
PAUSE_SECONDS = 0.2
_FAULTS = {"length": "did not stop before its length limit", "early": "stopped too soon"}


class IncompleteSpeechError(RuntimeError):
    """The model cut a sentence off or ran on past it."""


@dataclass(frozen=True)
class Settings:
    """What must be equal for takes to share a batch."""

    sampling: Sampling
    min_patches: int | None = None
    max_patches: int | None = None


@dataclass(eq=False)
class Take:
    """One attempt at a sentence."""

    text: str
    seed: int
    chunks: list[Chunk] = field(default_factory=list)
    scores: "Scores | None" = None

    @property
    def audio(self) -> Waveform:
        return np.concatenate([_samples(chunk) for chunk in self.chunks])

    @property
    def complete(self) -> bool:
        return self.chunks[-1].finish_reason == "stop"


@dataclass(eq=False)
class Job:
    """Alternate `next_takes` and `collect` until `done`, generating the takes in between.

    Args:
        carry_voice: The first sentence becomes the prompt of the rest, for a model that would change voice.
        live: Audio leaves as it is made. A sentence that is heard cannot be tried again.
        cancelled: Set it from any thread to stop the work.
    """

    sentences: list[str]
    settings: Settings
    seed: int
    sampling_rate: int
    voice: Voice | None = None
    carry_voice: bool = False
    best_of: int = 1
    adaptive: bool = False
    selector: "Selector | None" = None
    allow_incomplete: bool = False
    live: bool = False
    cancelled: bool = False
    spoken: int = 0
    takes_started: int = 0
    _takes: dict[int, list[Take]] = field(default_factory=dict)
    _samples_sent: int = 0

    @property
    def done(self) -> bool:
        return self.cancelled or self.spoken == len(self.sentences)

    def next_takes(self, room: int) -> list[Take]:
        """Takes to generate now: about `room` at most, but all that the first open sentence needs."""
        one_by_one = self.live or (self.carry_voice and not self.voice)
        new: list[Take] = []
        for index in range(self.spoken, min(self.spoken + (1 if one_by_one else room), len(self.sentences))):
            takes = self._takes.setdefault(index, [])
            count = self._missing(takes)
            if new and len(new) + count > room:
                break
            for _ in range(count):
                takes.append(Take(self.sentences[index], self._seed(index, len(takes))))
                new.append(takes[-1])
        self.takes_started += len(new)
        return new

    def hear(self, take: Take, chunk: Chunk) -> list[dict[str, Any]]:
        """Add a chunk to its take. Returns what can be played at once."""
        take.chunks.append(chunk)
        return [self._output(_samples(chunk), opens=len(take.chunks) == 1)] if self._is_immediate else []

    def collect(self) -> list[dict[str, Any]]:
        """The output of each next sentence that needs no more takes. Raises `IncompleteSpeechError`."""
        outputs = []
        while not self.done and (takes := self._takes.get(self.spoken)) and not self._missing(takes):
            best, totals = self._choose(takes)
            if not best.complete and not self.allow_incomplete:
                raise IncompleteSpeechError(
                    f"The model {_FAULTS[str(best.chunks[-1].finish_reason)]} at {best.text!r} (tries: {len(takes)}). "
                    "Try another seed or wording, or pass allow_incomplete=True to get the audio anyway."
                )
            if not self._is_immediate:
                outputs.append(self._output(best.audio, opens=True) | {"complete": best.complete})
                outputs[-1] |= self._report(takes, best, totals) if self.selector else {}
            elif not best.complete:
                outputs.append(self._output(best.audio[:0], opens=False) | {"complete": False})
            if self.carry_voice and not self.voice:
                self.voice = Voice(torch.cat([chunk.latents for chunk in best.chunks]).cpu(), best.text)
            del self._takes[self.spoken]
            self.spoken += 1
        return outputs

    @property
    def _is_immediate(self) -> bool:
        return self.live and not self.selector

    def _seed(self, sentence: int, take: int) -> int:
        if not sentence and not take:
            return self.seed
        return int(np.random.default_rng([self.seed, sentence, take]).integers(MAX_SEED))

    def _missing(self, takes: list[Take]) -> int:
        if not takes:
            return 1 if self.adaptive or not self.settings.sampling.noise_scale else self.best_of
        if self._is_immediate or not self.settings.sampling.noise_scale:  # Without noise, every take is the same.
            return 0
        if not any(take.complete for take in takes):
            return int(len(takes) < self.best_of + RETRIES)
        is_perfect = any(take.complete and take.scores and take.scores.is_perfect for take in takes)
        return int(len(takes) < self.best_of and not is_perfect)

    def _choose(self, takes: list[Take]) -> tuple[Take, list[float]]:
        scores = [take.scores for take in takes if take.scores]
        totals = self.selector.rank(scores) if self.selector else [0.0] * len(takes)
        return max(zip(takes, totals, strict=True), key=lambda pair: (pair[0].complete, pair[1]))[0], totals

    def _output(self, audio: Waveform, opens: bool) -> dict[str, Any]:
        if opens and self.spoken:
            audio = np.pad(audio, (round(PAUSE_SECONDS * self.sampling_rate), 0))
        self._samples_sent += len(audio)
        return {"audio": audio, "sampling_rate": self.sampling_rate, "complete": True}

    def _report(self, takes: list[Take], best: Take, totals: list[float]) -> dict[str, Any]:
        candidates = [
            {"sentence": self.spoken, "text": take.text, "audio": take.audio, "complete": take.complete}
            | {"chosen": take is best, "score": total, "scores": take.scores and take.scores.to_dict()}
            for take, total in zip(takes, totals, strict=True)
        ]
        offset = (self._samples_sent - len(best.audio)) / self.sampling_rate
        found = best.scores.detection.tags if best.scores and best.scores.detection else ()
        tags = [
            {"tag": tag.tag, "start": offset + tag.start, "end": offset + tag.end}
            for tag in found
            if tag.start is not None and tag.end is not None
        ]
        return {"candidates": candidates, "tags": tags}


def _samples(chunk: Chunk) -> Waveform:
    assert chunk.audio is not None
    return chunk.audio.clamp(-1, 1).cpu().numpy()
