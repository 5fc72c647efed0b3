"""Write nano's corpus: the teacher's speech with recorded vocalizations spliced in. Run it again to resume."""

import argparse
import json
import re
from pathlib import Path

import numpy as np
import soundfile
from sentences import read_sentences
from teacher import VOICE, Teacher

from ditar_hf.audio.events import load_clips, splice, vary
from ditar_hf.audio.io import Waveform
from ditar_hf.data.placement import add_tags
from ditar_hf.text.phonemes import GUESSER_NAME, LEXICON_NAME, PAUSES, Phonemizer
from ditar_hf.text.tags import TAG_PATTERN

SAMPLING_RATE = 24_000
SPEECH_LEVEL = 0.085  # About the teacher's `loudness`.
_TOKEN = re.compile(rf"{TAG_PATTERN.pattern}|.")


def draw_words(sentence: str, vocabulary: list[str], rng: np.random.Generator) -> list[str]:
    """Mostly the sentence; sometimes rare words, a fragment or nothing, so that those can be spoken too."""
    words, draw = sentence.split(), rng.random()
    if draw < 0.05:
        return [vocabulary[index] for index in rng.integers(len(vocabulary), size=rng.integers(1, 6))]
    if draw < 0.10:
        return words[: rng.integers(1, 4)]
    return [] if draw < 0.11 else words


def speak_with_tags(
    phonemes: str, teacher: Teacher, clips: dict[str, list[Waveform]], rng: np.random.Generator
) -> tuple[Waveform, list[float]]:
    """The audio, and the second at which each of nano's tokens ends."""
    spoken, anchors, tags = "", [], []  # A token's anchor counts the teacher's phonemes up to its end.
    for token in _TOKEN.finditer(phonemes):
        if token[1]:
            tags.append((len(anchors), token[1]))
            if spoken and spoken[-2] not in PAUSES:  # The teacher pauses where the sound will be.
                spoken = spoken[:-1] + ", "
        elif token[0] != " " or (spoken and spoken[-1] != " "):
            spoken += token[0]
        anchors.append(len(spoken))
    speech, ends = np.zeros(0, np.float32), np.zeros(0)
    if spoken := spoken.rstrip():
        speech, ends = teacher.speak(spoken, SAMPLING_RATE)
    edges = np.concatenate([[0], ends[:-1], [len(speech) / SAMPLING_RATE] * 2])
    token_ends = edges[anchors]
    insertions = []
    for index, tag in tags:
        clip = vary(clips[tag][rng.integers(len(clips[tag]))], SAMPLING_RATE, SPEECH_LEVEL, rng)
        if 0 < anchors[index] < len(spoken):
            token_ends[index - 1 : index + 1] = cut = quietest_moment(
                speech, *edges[[anchors[index] - 2, anchors[index]]]
            )
            token_ends[index:] = np.maximum(token_ends[index:], cut)
        insertions.append((token_ends[index], tag, clip))
    audio, events = splice(speech, insertions, SAMPLING_RATE, rng)
    token_ends = np.minimum.accumulate(token_ends[::-1])[::-1]
    for (index, _), event in zip(tags, events, strict=True):
        token_ends[index:] += event.end - event.start
    return audio, token_ends.round(3).tolist()


def quietest_moment(speech: Waveform, start: float, end: float) -> float:
    window = SAMPLING_RATE // 50
    part = speech[int(start * SAMPLING_RATE) : int(end * SAMPLING_RATE) + window]
    return start + (np.convolve(part**2, np.ones(window), "valid").argmin() + window / 2) / SAMPLING_RATE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=Path, required=True, help="a text file with one sentence a line")
    parser.add_argument("--clips", type=Path, required=True, help="a folder of vocalizations with a metadata.csv")
    parser.add_argument("--lexicon", type=Path, required=True, help="the output folder of make_lexicon.py")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--tagged_share", type=float, default=0.35)
    parser.add_argument("--voice", default=VOICE)
    args = parser.parse_args()

    sentences = read_sentences(args.sentences, "train")
    phonemizer = Phonemizer.load(args.lexicon / LEXICON_NAME, args.lexicon / GUESSER_NAME)
    vocabulary = [word for word in phonemizer.lexicon if word.islower() and len(word) > 3]
    teacher, clips = Teacher(args.voice), load_clips(args.clips, SAMPLING_RATE, "train")
    (args.output_dir / "audio").mkdir(parents=True, exist_ok=True)
    with (args.output_dir / "train.jsonl").open("a+", encoding="utf-8", buffering=1) as manifest:
        manifest.seek(0)
        for index in range(sum(1 for _ in manifest), args.rows):
            rng = np.random.default_rng(index)
            words = draw_words(sentences[index % len(sentences)], vocabulary, rng)
            tagged = rng.random() < args.tagged_share or not words
            text = add_tags(words, rng.choice([1, 2, 3], p=[0.8, 0.17, 0.03]) if tagged else 0, rng)
            audio, token_ends = speak_with_tags(phonemizer(text), teacher, clips, rng)
            soundfile.write(args.output_dir / (name := f"audio/{index:06d}.wav"), audio.clip(-1, 1), SAMPLING_RATE)
            row = {"audio": name, "text": text, "speaker": args.voice, "language": "en", "token_ends": token_ends}
            print(json.dumps(row), file=manifest)


if __name__ == "__main__":
    main()
