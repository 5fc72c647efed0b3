"""Measure a checkpoint and its teacher on the test sentences, and write those texts for other benchmarks."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
from make_corpus import SAMPLING_RATE, speak_with_tags
from sentences import read_sentences
from teacher import Teacher

from ditar_hf import TAGS
from ditar_hf.apps.options import add_model_arguments, pipeline_from
from ditar_hf.audio.events import load_clips
from ditar_hf.audio.io import read_audio, write_audio
from ditar_hf.data.placement import add_tags
from ditar_hf.evaluation.challenge import Item
from ditar_hf.evaluation.report import evaluate_folder, evaluate_pipeline
from ditar_hf.evaluation.summary import format_estimate
from ditar_hf.scoring.base import Utterance
from ditar_hf.scoring.dnsmos import Dnsmos
from ditar_hf.scoring.recognizer import Recognizer
from ditar_hf.scoring.selection import Selector

POSITIONS = "initial", "medial", "final"


def make_items(sentences: list[str], count: int, tagged: bool) -> list[Item]:
    """Tagged texts go through every tag at every position in turn."""
    rng, items = np.random.default_rng(0), []
    for index, text in enumerate([text for text in sentences if len(text.split()) > 1][:count]):
        tag, position = TAGS[index % len(TAGS)], POSITIONS[index % len(POSITIONS)]
        items.append(Item(f"{index:03d}", add_tags(text.split(), int(tagged), rng, [tag], position)))
    return items


def write_texts(file: Path, items: list[Item]) -> None:
    file.write_text("".join(json.dumps({"utt_id": item.utt_id, "text": item.text}) + "\n" for item in items))


def show(name: str, report: dict) -> None:
    names = "wer", "wer_without_sounds", "dnsmos", "recall"
    figures = ", ".join(f"{figure} {format_estimate(report['overall'], figure)}" for figure in names)
    print(f"{name}: {figures}, incomplete {sum(not clip['complete'] for clip in report['clips'])}", flush=True)
    # DNSMOS repeats a short clip, which favours some lengths. Joined clips need no repeating.
    joined = np.concatenate([read_audio(clip["file"], SAMPLING_RATE) for clip in report["clips"]])
    print(f"  DNSMOS of the clips joined: {Dnsmos()([Utterance(joined, SAMPLING_RATE, '')])[0]:.2f}")
    tries, heard = Counter(), Counter()
    for index, clip in enumerate(report["clips"]):
        for result in clip["scores"]["detection"]["tags"]:
            if result["wanted_position"] is not None:
                tries.update(groups := (result["tag"], POSITIONS[index % len(POSITIONS)]))
                heard.update(groups if result["position"] is not None else ())
    print("  " + ", ".join(f"{group} {heard[group]}/{count}" for group, count in tries.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=Path, required=True, help="the file that make_corpus.py read")
    parser.add_argument("--clips", type=Path, required=True, help="the folder that make_corpus.py read")
    parser.add_argument("--output_dir", type=Path, required=True)
    add_model_arguments(parser)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--no_vocoder", action="store_true", help="decode with Mimi")
    parser.add_argument("--systems", nargs="*", default=["model", "teacher"], choices=["model", "teacher"])
    parser.add_argument("--sets", nargs="*", default=["plain", "tagged"], choices=["plain", "tagged"])
    args = parser.parse_args()

    tts, scorers = pipeline_from(args), Selector(Recognizer(pack=True))
    if args.no_vocoder:
        tts.model.vocoder = None
    args.output_dir.mkdir(parents=True, exist_ok=True)
    write_texts(args.output_dir / "dev.jsonl", make_items(read_sentences(args.sentences, "dev"), args.count, True))
    for name in args.sets:
        items = make_items(read_sentences(args.sentences, "test"), args.count, name == "tagged")
        write_texts(args.output_dir / f"{name}.jsonl", items)
        if "model" in args.systems:
            show(f"model, {name}", evaluate_pipeline(tts, items, args.output_dir / f"model-{name}", scorers, 16))
        if "teacher" in args.systems:
            (folder := args.output_dir / f"teacher-{name}").mkdir(exist_ok=True)
            teacher, clips = Teacher(), load_clips(args.clips, SAMPLING_RATE, "train")
            for index, item in enumerate(items):
                if not (folder / item.file_name).exists():
                    phonemes = tts.processor.phonemizer(tts.processor.clean(item.text))
                    audio, _ = speak_with_tags(phonemes, teacher, clips, np.random.default_rng(index))
                    write_audio(folder / item.file_name, audio, SAMPLING_RATE)
            show(f"teacher, {name}", evaluate_folder(folder, items, folder, scorers))


if __name__ == "__main__":
    main()
