"""nano through the pipeline, beside Piper, and how time and memory grow with the text. Needs the `teacher` extra."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil
from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice

from ditar_hf.apps.options import add_model_arguments, pipeline_from

PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def report(name: str, texts: list, speak: Callable[..., Iterable[float]]) -> None:
    """`speak` yields the seconds of audio in each piece as it arrives."""
    list(speak(texts[0]))
    waits, seconds, start = [], 0.0, time.perf_counter()
    for text in texts:
        asked, pieces = time.perf_counter(), iter(speak(text))
        seconds += next(pieces)
        waits.append(time.perf_counter() - asked)
        seconds += sum(pieces)
    speed = seconds / (time.perf_counter() - start)
    print(
        f"{name}: {speed:.1f} times real time, first audio after {1000 * statistics.median(waits):.0f} ms", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=Path, required=True, help="a text file with one sentence a line")
    parser.add_argument("--count", type=int, default=16)
    add_model_arguments(parser)
    args = parser.parse_args()
    texts, tts = args.sentences.read_text(encoding="utf-8").splitlines()[: args.count], pipeline_from(args)

    def lengths(outputs: Iterable[dict]) -> Iterable[float]:
        return (len(output["audio"]) / output["sampling_rate"] for output in outputs)

    report("nano, one sentence a call", texts, lambda text: lengths([tts(text, seed=0)]))
    report("nano, streamed", texts, lambda text: lengths(tts.stream(text, seed=0, allow_incomplete=True)))
    report("nano, one batch", [texts], lambda batch: lengths(tts(batch, seed=0)))
    piper = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (PIPER, f"{PIPER}.json")))
    report("Piper", texts, lambda text: (len(c.audio_float_array) / c.sample_rate for c in piper.synthesize(text)))

    for repeats in (1, 10):
        start, memory = time.perf_counter(), []
        for _ in tts.stream("\n\n".join(texts[:8] * repeats), seed=0, allow_incomplete=True):
            memory.append(psutil.Process().memory_info().rss / 1e6)
        thirds = ", ".join(
            f"{max(memory[part * len(memory) // 3 : (part + 1) * len(memory) // 3]):.0f}" for part in range(3)
        )
        print(f"{8 * repeats} sentences streamed: {time.perf_counter() - start:.1f} s; peak MB by thirds: {thirds}")


if __name__ == "__main__":
    main()
