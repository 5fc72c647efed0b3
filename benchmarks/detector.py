"""The detector's F1 on recordings and speakers kept out of its training, and its false alarms on plain speech.

Each clip is spliced into the quietest moment of a stretch of speech. A hit has the right tag and overlaps the clip.
"""

import argparse
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from ditar_hf.audio.events import Event, load_clips, loudness, splice, vary
from ditar_hf.audio.io import Waveform
from ditar_hf.evaluation.backgrounds import load_speech
from ditar_hf.evaluation.summary import markdown_table
from ditar_hf.scoring.base import SAMPLING_RATE
from ditar_hf.scoring.detector import SHIPPED_DETECTOR, Detector
from ditar_hf.scoring.metrics import tag_figures
from ditar_hf.text.tags import TAGS

PAUSE_SAMPLES = SAMPLING_RATE // 25


def splice_at_pause(speech: Waveform, tag: str, clip: Waveform, rng: np.random.Generator) -> tuple[Waveform, Event]:
    power = np.square(speech[: len(speech) // PAUSE_SAMPLES * PAUSE_SAMPLES]).reshape(-1, PAUSE_SAMPLES).sum(1)
    stretch = np.array_split(np.arange(len(power)), 4)[rng.integers(4)]
    seconds = (stretch[power[stretch].argmin()] + 0.5) * PAUSE_SAMPLES / SAMPLING_RATE
    audio, [event] = splice(
        speech, [(seconds, tag, vary(clip, SAMPLING_RATE, loudness(speech), rng))], SAMPLING_RATE, rng
    )
    return audio, event


def tag_table(detector: Detector, clips: dict[str, list[Waveform]], speech: list[Waveform], trials: int) -> str:
    rng, counts, noticed = np.random.default_rng(0), {tag: Counter(distance=0) for tag in TAGS}, Counter()
    for tag, group in clips.items():
        for clip in islice(cycle(group), trials):
            audio, truth = splice_at_pause(speech[rng.integers(len(speech))], tag, clip, rng)
            events = detector.find_events(audio)
            overlapping = [event for event in events if event.start < truth.end and truth.start < event.end]
            hit = next((event for event in overlapping if event.tag == tag), None)
            counts[tag]["true_positives" if hit else "false_negatives"] += 1
            noticed[tag] += bool(overlapping)
            for event in events:
                counts[event.tag]["false_positives"] += event is not hit
    figures = {
        tag: [*map(tag_figures(counts[tag]).get, ("precision", "recall", "f1")), noticed[tag] / trials]
        for tag in TAGS
        if tag in clips
    }
    rows = [[tag, len(clips[tag]), *(f"{value:.2f}" for value in values)] for tag, values in figures.items()]
    rows.append(["macro", sum(map(len, clips.values())), *(f"{mean:.2f}" for mean in np.mean([*figures.values()], 0))])
    table = markdown_table(["Tag", "Clips", "Precision", "Recall", "F1", "Found as any tag"], rows)
    return f"{table}\n\nNo clips in this split: {', '.join(tag for tag in TAGS if tag not in clips) or 'none'}."


def false_alarm_row(detector: Detector, name: str, speech: list[Waveform]) -> list[object]:
    alarms = Counter(event.tag for waveform in speech for event in detector.find_events(waveform))
    minutes = sum(map(len, speech)) / SAMPLING_RATE / 60
    tags = ", ".join(f"{tag} {count}" for tag, count in alarms.most_common())
    return [name, len(speech), f"{minutes:.1f}", alarms.total(), f"{alarms.total() / minutes:.2f}", tags]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=Path, required=True, help="a folder of vocalizations with a metadata.csv")
    parser.add_argument("--speech", type=Path, nargs="+", required=True, help="tables of audio, text and speaker")
    parser.add_argument("--detector", default=SHIPPED_DETECTOR)
    parser.add_argument("--split", choices=("test", "train"), default="test", help="of the clips and the speakers")
    parser.add_argument("--trials", type=int, default=40, help="for each tag")
    args = parser.parse_args()

    detector, clips = Detector(args.detector), load_clips(args.clips, SAMPLING_RATE, args.split)
    speech = {str(table): load_speech(table, SAMPLING_RATE, args.split) for table in args.speech}
    if empty := [table for table, waveforms in speech.items() if not waveforms]:
        parser.error(f"'{empty[0]}' has no plain speech in the {args.split} split, which takes every other speaker.")
    print(tag_table(detector, clips, [waveform for group in speech.values() for waveform in group], args.trials), "\n")
    rows = [false_alarm_row(detector, *pair) for pair in speech.items()]
    print(markdown_table(["Plain speech", "Clips", "Minutes", "False alarms", "A minute", "Tags"], rows))


if __name__ == "__main__":
    main()
