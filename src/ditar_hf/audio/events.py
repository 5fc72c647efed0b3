"""Clips of nonverbal vocalizations: holding some out, varying them and splicing them into speech."""

import csv
import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from .io import Waveform, read_audio, resample

HELD_OUT_SHARE = 0.2
FEWEST_RECORDINGS_TO_SPLIT = 3
MAX_EVENT_SECONDS = 2.0
_FADE_SECONDS = 0.008


@dataclass(frozen=True)
class Event:
    """A vocalization, and when it sounds in seconds."""

    tag: str
    start: float
    end: float


def load_clips(
    folder: str | Path, sampling_rate: int, split: Literal["train", "test", "all"] = "all"
) -> dict[str, list[Waveform]]:
    """The clips of each tag in a folder whose `metadata.csv` has `file_name`, `tag` and, optionally, `recording_id`.

    The test split holds a fifth of the recordings of each tag that has three or more.
    """
    with Path(folder, "metadata.csv").open(encoding="utf-8-sig", newline="") as file:
        recordings: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for row in csv.DictReader(file):
            recordings[row["tag"]][row.get("recording_id") or row["file_name"]].append(row["file_name"])
    clips = {}
    for tag, groups in recordings.items():
        order = sorted(groups, key=lambda name: zlib.crc32(name.encode()))
        held_out = math.ceil(HELD_OUT_SHARE * len(order)) if len(order) >= FEWEST_RECORDINGS_TO_SPLIT else 0
        if chosen := {"test": order[:held_out], "train": order[held_out:], "all": order}[split]:
            clips[tag] = [read_audio(Path(folder, name), sampling_rate) for group in chosen for name in groups[group]]
    return clips


def loudness(waveform: Waveform) -> float:
    """The RMS of the louder half of the samples, which pauses hardly change."""
    power = np.square(waveform)
    return math.sqrt(power[power >= np.median(power)].mean())


def vary(clip: Waveform, sampling_rate: int, level: float, rng: np.random.Generator) -> Waveform:
    """The clip at another pitch, pace and brightness, 2 to 8 dB below `level` and at most two seconds long."""
    clip = resample(clip, round(sampling_rate * rng.uniform(0.9, 1.12)), sampling_rate)
    clip = np.convolve(clip, np.array([1.0, rng.uniform(-0.4, 0.4)], np.float32), "same")
    if len(clip) > (limit := round(MAX_EVENT_SECONDS * sampling_rate)):
        clip = _fade(clip[:limit], sampling_rate // 100, sampling_rate // 6)
    gain = level * 10 ** (rng.uniform(-8, -2) / 20) / max(loudness(clip), 1e-6)
    return clip * np.float32(min(gain, 0.9 / max(float(np.abs(clip).max()), 1e-6)))


def splice(
    speech: Waveform, insertions: Sequence[tuple[float, str, Waveform]], sampling_rate: int, rng: np.random.Generator
) -> tuple[Waveform, list[Event]]:
    """Insert `(seconds, tag, clip)` items, given in time order, with a short silence on each side.

    Each event that is returned spans its clip and those silences.
    """
    fade = round(_FADE_SECONDS * sampling_rate)
    pieces, events, taken, length = [], [], 0, 0
    for seconds, tag, clip in insertions:
        cut = min(round(seconds * sampling_rate), len(speech))
        padded = np.pad(clip, (rng.uniform(0.03, 0.1, 2) * sampling_rate).astype(int).tolist())
        pieces += [_fade(speech[taken:cut], fade, fade), padded]
        start = length + cut - taken
        taken, length = cut, start + len(padded)
        events.append(Event(tag, start / sampling_rate, length / sampling_rate))
    return np.concatenate([*pieces, _fade(speech[taken:], fade, fade)]), events


def _fade(waveform: Waveform, in_samples: int, out_samples: int) -> Waveform:
    index = np.arange(len(waveform), dtype=np.float32)
    return waveform * np.minimum(np.minimum(index / in_samples, index[::-1] / out_samples), 1)
