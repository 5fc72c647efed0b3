"""Write nano's lexicon from the teacher's phonemiser, and train the guesser for words outside it."""

import argparse
import random
import string
from collections import Counter, defaultdict
from pathlib import Path

import torch
from piper_tts.phonemize_espeak import EspeakPhonemizer
from sentences import read_sentences
from torch.nn.utils.rnn import pad_sequence

from ditar_hf.text.phonemes import LETTERS, PHONEMES, WORD_PATTERN, Guesser, Phonemizer

ESPEAK_VOICE = "en"  # The one that the teacher was trained with.
BATCH_SIZE = 256
HELD_OUT_WORDS = 1000


def build_lexicon(sentences: list[str], words: set[str]) -> dict[str, str]:
    """Each word's commonest pronunciation in the sentences, or else its pronunciation alone."""
    espeak = EspeakPhonemizer()

    def phonemize(text: str) -> list[str]:
        spoken = " ".join("".join(sentence) for sentence in espeak.phonemize(ESPEAK_VOICE, text))
        return "".join(char for char in spoken if char in PHONEMES + " ").split()

    heard: dict[str, Counter[str]] = defaultdict(Counter)
    for sentence in sentences:
        written, spoken = WORD_PATTERN.findall(sentence.lower()), phonemize(sentence)
        words.update(written)
        if len(written) == len(spoken):
            for word, phonemes in zip(written, spoken, strict=True):
                heard[word][phonemes] += 1
    lexicon = {word: "".join(phonemize(word)) for word in sorted(words) + list(string.ascii_uppercase)}
    # Two sightings may be one misaligned sentence and its near copy.
    lexicon |= {word: counts.most_common(1)[0][0] for word, counts in heard.items() if counts.total() > 2}
    return {word: phonemes for word, phonemes in lexicon.items() if phonemes} | {"A": "ˈeɪ"}


def train_guesser(lexicon: dict[str, str], epochs: int) -> Guesser:
    torch.manual_seed(0)
    words = [word for word in lexicon if word.islower()]
    random.Random(0).shuffle(words)
    held_out, words = words[:HELD_OUT_WORDS], sorted(words[HELD_OUT_WORDS:], key=len)

    def encode(texts: list[str], alphabet: str) -> torch.Tensor:
        return pad_sequence([torch.tensor([alphabet.index(char) + 1 for char in text]) for text in texts], True)

    groups = [words[start : start + BATCH_SIZE] for start in range(0, len(words), BATCH_SIZE)]
    batches = [(encode(group, LETTERS), encode([lexicon[word] for word in group], PHONEMES)) for group in groups]
    guesser = Guesser()
    optimizer = torch.optim.AdamW(guesser.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=epochs * len(batches), pct_start=0.1)
    for index in torch.cat([torch.randperm(len(batches)) for _ in range(epochs)]).tolist():
        letters, phonemes = batches[index]
        log_probs = guesser(letters).log_softmax(-1).transpose(0, 1)
        lengths = (letters > 0).sum(1) * guesser.slots, (phonemes > 0).sum(1)
        torch.nn.functional.ctc_loss(log_probs, phonemes, *lengths, zero_infinity=True).backward()
        torch.nn.utils.clip_grad_norm_(guesser.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    right = sum(guesser.guess(word) == lexicon[word] for word in held_out)
    print(f"The guesser gets {right} of {len(held_out)} unseen words exactly right, stress included.")
    return guesser


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=Path, required=True, help="a text file with one sentence a line")
    parser.add_argument("--words", type=Path, required=True, help="cmudict.dict, of which only the words are used")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    entries = (line.split()[0] for line in args.words.read_text(encoding="utf-8").splitlines())
    lexicon = build_lexicon(read_sentences(args.sentences, "train"), set(filter(WORD_PATTERN.fullmatch, entries)))
    args.output_dir.mkdir(parents=True, exist_ok=True)
    Phonemizer(lexicon, train_guesser(lexicon, args.epochs).state_dict()).save(args.output_dir)


if __name__ == "__main__":
    main()
