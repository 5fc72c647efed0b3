"""Train the small NVV detector on recorded vocalizations spliced into plain speech.

A few hundred clips are all that there is, so each is heard at many pitches, paces, colours and levels. Most of that
is done on mel spectrograms, where it costs less than the network.
"""

import argparse
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from tqdm import trange

from ditar_hf.audio.events import load_clips, vary
from ditar_hf.audio.io import Waveform, resample
from ditar_hf.evaluation.backgrounds import load_speech
from ditar_hf.model.codecs.base import Codec
from ditar_hf.pipeline import load_pipeline
from ditar_hf.scoring.base import SAMPLING_RATE
from ditar_hf.scoring.detector_network import MEL_BINS, MELS_PER_FRAME, DetectorNetwork, mel_power

CLIP_RATE = 24_000
EXAMPLE_MELS = 160  # 3.2 s
VARIANTS_PER_CLIP = 12
FEWEST_CODED_PER_TAG = 10
CODED_SHARE = 0.35
CODED_SPEECH_CLIPS = 12  # Of each manifest.
BINS = np.linspace(0, 1, MEL_BINS, dtype=np.float32)
COSINES = np.cos(np.pi * np.arange(1, 7, dtype=np.float32)[:, None] * BINS)

type Mels = np.ndarray
type Source = tuple[list[Mels], list[Mels]]  # As recorded, and after the codec.


def round_trip(waveforms: list[Waveform], codec: Codec) -> list[Mels]:
    """What a model with this codec would make of each waveform."""
    mels = []
    for group in batched(waveforms, 6, strict=False):
        joined = resample(np.concatenate(group), CLIP_RATE, codec.input_sampling_rate)
        decoded = codec.decode(codec.encode(torch.from_numpy(joined)[None]))[0].cpu().numpy()
        ends = np.cumsum([len(waveform) for waveform in group]) * SAMPLING_RATE // CLIP_RATE
        mels += map(mel_power, np.split(resample(decoded, codec.sampling_rate, SAMPLING_RATE), ends)[:-1])
    return mels


def repitch(waveform: Waveform, spread: float, rng: np.random.Generator) -> Mels:
    return mel_power(resample(waveform, round(CLIP_RATE * np.exp(rng.uniform(-spread, spread))), SAMPLING_RATE))


def clip_source(clips: list[Waveform], codec: Codec, rng: np.random.Generator) -> Source:
    count = max(len(clips), FEWEST_CODED_PER_TAG)
    varied = [vary(clips[index % len(clips)], CLIP_RATE, 0.085, rng) for index in range(count)]
    return [repitch(clip, 0.25, rng) for clip in clips for _ in range(VARIANTS_PER_CLIP)], round_trip(varied, codec)


def speech_source(speech: list[Waveform], codec: Codec, rng: np.random.Generator) -> Source:
    coded = [speech[index] for index in rng.permutation(len(speech))[:CODED_SPEECH_CLIPS]]
    return [repitch(waveform, spread, rng) for waveform in speech for spread in (0, 0.2)], round_trip(coded, codec)


def draw(source: Source, rng: np.random.Generator) -> Mels:
    mels = source[rng.random() < CODED_SHARE]
    return mels[rng.integers(len(mels))]


def colour(decibels: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth random equaliser."""
    return 10 ** (decibels / 10 * rng.normal(size=len(COSINES)) / np.arange(1, len(COSINES) + 1) ** 0.5 @ COSINES)


def distort(mels: Mels, strength: float, rng: np.random.Generator) -> Mels:
    """Another pace, microphone and room, at the same mean power."""
    step = np.exp(strength * rng.uniform(-0.35, 0.35))
    changed = mels[np.arange(0, len(mels), step).astype(int).clip(max=len(mels) - 1)]
    changed = changed ** np.float32(1 + strength * rng.uniform(-0.2, 0.2)) * colour(4 * strength, rng)
    if rng.random() < 0.15 * strength:
        changed[:, rng.integers(MEL_BINS * 2 // 3, MEL_BINS) :] *= 1e-3
    if rng.random() < 0.3:
        decay = rng.uniform(0.3, 0.85)
        echo = rng.uniform(0, 0.3) * decay ** np.arange(1, 9)
        dry = changed.copy()
        for delay, gain in enumerate(echo, 1):
            changed[delay:] += gain * dry[:-delay]
    return changed * (mels.mean() / (changed.mean() + 1e-9))


def draw_event(source: Source, rng: np.random.Generator) -> Mels:
    mels = draw(source, rng)
    if len(mels) > 40 and rng.random() < 0.5:  # A part of a long sound, around one of its loud moments.
        power = mels.sum(1, dtype=np.float64)
        centre = rng.choice(len(mels), p=power / power.sum())
        mels = mels[max(centre - rng.integers(8, 40), 0) : centre + rng.integers(15, 40)]
    strength = rng.choice([0.3, 1.0, 1.3])
    if rng.random() < 0.25:  # One clip's rhythm with a blend of its timbre and another's.
        ratio = (draw(source, rng).mean(0) + 1e-2) / (mels.mean(0) + 1e-2)
        blended = mels * ratio ** rng.uniform(0.3, 1)
        mels = blended * (mels.mean() / blended.mean())
    return distort(mels[:110], strength, rng) * 10 ** (rng.uniform(-13, 2) / 10)


def draw_speech(source: Source, length: int, rng: np.random.Generator) -> Mels:
    mels = draw(source, rng)
    start = rng.choice([0, max(len(mels) - length, 0), rng.integers(max(len(mels) - length, 1))])
    return distort(mels[start : start + length], rng.choice([0.2, 0.8]), rng) * 10 ** (rng.uniform(-4, 3) / 10)


def draw_example(clips: list[Source], speech: list[Source], rng: np.random.Generator) -> tuple[Mels, np.ndarray]:
    """Events, pauses and pieces of speech in a row. Speech follows speech too, so that a cut is no sign of a tag."""
    weights = np.array([len(recorded) for recorded, _ in clips]) ** 0.25
    pieces, labels = [], []
    while sum(map(len, pieces)) < EXAMPLE_MELS + 20:
        if rng.random() < (0.15 if labels and labels[-2] else 0.6):
            labels += [rng.choice(len(clips), p=weights / weights.sum()) + 1, 0]
            pieces.append(draw_event(clips[labels[-2] - 1], rng))
        else:
            labels += [0, 0]
            pieces.append(draw_speech(speech[rng.integers(len(speech))], rng.integers(15, 90), rng))
        pieces.append(np.zeros((rng.integers(25 if rng.random() < 0.2 else 8), MEL_BINS)))
    start = rng.integers(20) * rng.integers(2)
    power = np.concatenate(pieces, dtype=np.float32)[start : start + EXAMPLE_MELS]
    if rng.random() < 0.5:
        noise = colour(4, rng) * 10 ** (rng.uniform(-3, -0.5) + rng.uniform(0, 1.5) * (1 - BINS) ** 2)
        power += noise * rng.standard_gamma(2, power.shape, np.float32) / 2
    if rng.random() < 0.4:
        power[:, (low := rng.integers(MEL_BINS)) : low + rng.integers(1, 8)] *= 0.02
    classes = np.repeat(labels, [len(piece) for piece in pieces])[start : start + EXAMPLE_MELS : MELS_PER_FRAME]
    return power * np.float32(10 ** rng.uniform(-0.3, 0.5)), classes


def train(clips: dict[str, Source], speech: list[Source], steps: int, seed: int) -> DetectorNetwork:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = DetectorNetwork(list(clips)).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps, pct_start=0.1)
    for _ in (progress := trange(steps, mininterval=10)):
        examples = [draw_example(list(clips.values()), speech, rng) for _ in range(24)]
        power, classes = (torch.from_numpy(np.stack(part)) for part in zip(*examples, strict=True))
        loss = torch.nn.functional.cross_entropy(network(power).mT, classes, label_smoothing=0.03)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=loss.item(), refresh=False)
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=Path, required=True, help="a folder of vocalizations with a metadata.csv")
    parser.add_argument("--speech", type=Path, nargs="+", required=True, help="tables of audio, text and speaker")
    parser.add_argument("--model", required=True, help="the checkpoint whose codec the detector must hear through")
    parser.add_argument("--output", type=Path, required=True, help="a .safetensors file")
    parser.add_argument("--speech_seconds", type=float, default=600, help="the most to take from each table")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    args.output.parent.mkdir(parents=True, exist_ok=True)
    codec, rng = load_pipeline(args.model, precision="float32").model.codec, np.random.default_rng(args.seed)
    clips = {tag: clip_source(group, codec, rng) for tag, group in load_clips(args.clips, CLIP_RATE, "train").items()}
    speech = [
        speech_source(load_speech(table, CLIP_RATE, "train", args.speech_seconds), codec, rng) for table in args.speech
    ]
    train(clips, speech, args.steps, args.seed).save(args.output)


if __name__ == "__main__":
    main()
