"""How long each interface takes on a small and a large input, with nano. Needs the `test` extra."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ditar_hf import load_pipeline
from ditar_hf.audio.io import write_audio
from ditar_hf.data.corpus import load_corpus
from ditar_hf.data.prepare import prepare
from ditar_hf.evaluation.challenge import Item
from ditar_hf.evaluation.report import evaluate_pipeline
from ditar_hf.scoring.base import Utterance
from ditar_hf.scoring.recognizer import Recognizer
from ditar_hf.scoring.selection import Selector


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=Path, required=True, help="a text file with one sentence a line")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 20], help="numbers of sentences")
    parser.add_argument("--voxcpm", type=Path, help="a VoxCPM checkpoint to convert")
    args = parser.parse_args()
    texts = args.sentences.read_text(encoding="utf-8").splitlines()[: max(args.sizes)]
    tts, work = load_pipeline(device="cpu"), tempfile.TemporaryDirectory()
    clips = [
        Utterance(out["audio"], out["sampling_rate"], text) for out, text in zip(tts(texts, seed=0), texts, strict=True)
    ]
    scorers, reporter = tts.selector, Selector(Recognizer())

    def new_folder() -> Path:
        return Path(tempfile.mkdtemp(dir=work.name))

    def prepare_corpus(count: int) -> None:
        folder = new_folder()
        for index, clip in enumerate(clips[:count]):
            write_audio(folder / f"{index}.wav", clip.waveform, 16_000)
            (folder / f"{index}.txt").write_text(clip.text, encoding="utf-8")
        prepare(load_corpus(folder), tts.model.codec, new_folder())

    def evaluate(count: int) -> None:
        evaluate_pipeline(tts, [Item(str(row), text) for row, text in enumerate(texts[:count])], new_folder(), reporter)

    speak = partial(python, "-m", "ditar_hf", "speak", "-o", new_folder() / "out.wav")
    tasks = {
        "pipeline": lambda count: tts(texts[:count], seed=0),
        "pipeline, best of 5": lambda count: tts(texts[:count], seed=0, best_of=5),
        "ditar speak": lambda count: speak("\n\n".join(texts[:count])),
        "preparation": prepare_corpus,
        "recogniser": lambda count: scorers.recognizer(clips[:count]),
        "detector": lambda count: scorers.detector(clips[:count]),
        "DNSMOS": lambda count: scorers.dnsmos(clips[:count]),
        "evaluation": evaluate,
    }
    for name, task in tasks.items():
        task(1)  # Loads what it needs.
        print(f"{name}:", ", ".join(f"{seconds_of(task, size):.2f} s for {size}" for size in args.sizes), flush=True)
    for module in ("ditar_hf", "transformers.modeling_utils, transformers.pipelines"):
        print(f"import {module}: {seconds_of(python, '-c', f'import {module}'):.1f} s")
    if args.voxcpm:
        print(f"ditar convert: {seconds_of(python, '-m', 'ditar_hf', 'convert', args.voxcpm, new_folder()):.1f} s")
    work.cleanup()


if __name__ == "__main__":
    main()
