"""Word errors of a long text spoken in one call, with a tag in some paragraphs, beside its sentences spoken singly."""

import argparse
import re
from pathlib import Path

import numpy as np

from ditar_hf import TAGS
from ditar_hf.apps.options import add_model_arguments, pipeline_from
from ditar_hf.scoring.base import Utterance
from ditar_hf.scoring.recognizer import Recognizer
from ditar_hf.scoring.selection import Selector
from ditar_hf.text.split import split_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text_file", type=Path)
    parser.add_argument("--words", type=int, default=3000)
    parser.add_argument("--single_every", type=int, default=1, help="speak every nth sentence singly")
    add_model_arguments(parser)
    args = parser.parse_args()

    paragraphs, words = [], 0
    for index, paragraph in enumerate(re.split(r"\n\s*\n", args.text_file.read_text(encoding="utf-8-sig"))):
        if words < args.words:
            paragraphs.append(paragraph + (f" [{TAGS[index // 3 % len(TAGS)]}]" if index % 3 == 0 else ""))
            words += len(paragraph.split())
    tts, scorers = pipeline_from(args), Selector(Recognizer(pack=True), detector=None, dnsmos=None)
    text = tts.processor.clean("\n\n".join(paragraphs))
    sentences = split_text(text, tts.processor.max_text_length)[:: args.single_every]

    def report(name: str, texts: list[str], seed: int) -> None:
        outputs = tts(texts, seed=seed)
        clips = [Utterance(out["audio"], out["sampling_rate"], one) for out, one in zip(outputs, texts, strict=True)]
        errors, total = np.sum([(row.transcript.word_errors, row.transcript.words) for row in scorers.score(clips)], 0)
        minutes = sum(len(clip.audio) / clip.sampling_rate for clip in clips) / 60
        print(f"{name}: {total} words, {minutes:.1f} minutes, WER {errors / total:.1%}", flush=True)

    report("In one call", [text], seed=0)
    report("Singly", sentences, seed=1)


if __name__ == "__main__":
    main()
