"""English text to IPA phonemes: a lexicon, and a small network for the words that it lacks."""

import gzip
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from .tags import TAG_PATTERN

LEXICON_NAME = "lexicon.tsv.gz"
GUESSER_NAME = "lexicon_guesser.safetensors"
LETTERS = "'abcdefghijklmnopqrstuvwxyz"
PHONEMES = "abdefhijklmnoprstuvwxzæðŋɐɑɒɔəɚɛɜɡɪɬɹɾʃʊʌʒʔˈˌːθᵻ\u0329"
PAUSES = ",.?!"
WORD_PATTERN = re.compile(r"[A-Za-z]+(?:'[A-Za-z]+)*")

_UNIT = re.compile(rf"(?P<tag>{TAG_PATTERN.pattern})|(?P<word>{WORD_PATTERN.pattern})|(?P<mark>--+| - |\S)")
_PAUSE_OF = dict.fromkeys([*";:()—–", "--", " - "], ",") | {mark: mark for mark in PAUSES}
_LONGEST_ACRONYM = 5
_SPELLED_A = re.compile(r"(?<=\b[B-HJ-Z] )A|A [B-Z](?![\w'-])")
_UNDECOMPOSED = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "ı": "i"}
_PLAIN_LETTERS = {
    ord(form): plain if form == letter else plain.capitalize()
    for letter, plain in _UNDECOMPOSED.items()
    for form in (letter, letter.upper())
    if not form.isascii()
}


class Guesser(nn.Module):
    """Convolutions over letters, trained with CTC. Class 0 is the blank, and letter 0 is padding."""

    slots = 3  # Phonemes that one letter can give.

    def __init__(self, width: int = 128, depth: int = 6) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(LETTERS) + 1, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))
        self.convs = nn.ModuleList(nn.Conv1d(width, 2 * width, 3, padding=1) for _ in range(depth))
        self.head = nn.Linear(width, self.slots * (len(PHONEMES) + 1))

    def forward(self, letters: torch.Tensor) -> torch.Tensor:
        """`(words, letters)` ids to `(words, slots * letters, classes)` logits."""
        hidden, present = self.embed(letters), (letters > 0)[..., None]
        for norm, conv in zip(self.norms, self.convs, strict=True):
            hidden = hidden + nn.functional.glu(conv((norm(hidden) * present).mT).mT)
        return self.head(hidden).reshape(len(letters), -1, len(PHONEMES) + 1)

    @torch.inference_mode()
    def guess(self, word: str) -> str:
        classes = self(torch.tensor([[LETTERS.index(letter) + 1 for letter in word]]))[0].argmax(-1)
        return "".join(PHONEMES[index - 1] for index, _ in groupby(classes.tolist()) if index)


class Phonemizer:
    """Spells canonical English text in phonemes, keeping its tags and pauses.

    Lexicon keys are lower-case words, and upper-case letters for the letters' names.
    """

    def __init__(self, lexicon: Mapping[str, str], guesser_weights: Mapping[str, torch.Tensor]) -> None:
        self.lexicon = lexicon
        self.guesser_weights = guesser_weights

    @classmethod
    def load(cls, lexicon_file: str | Path, guesser_file: str | Path) -> Self:
        fields = gzip.decompress(Path(lexicon_file).read_bytes()).decode().split()
        return cls(dict(zip(fields[::2], fields[1::2], strict=True)), load_file(guesser_file))

    def save(self, folder: str | Path) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        lines = "".join(f"{word}\t{phonemes}\n" for word, phonemes in sorted(self.lexicon.items()))
        Path(folder, LEXICON_NAME).write_bytes(gzip.compress(lines.encode(), compresslevel=6, mtime=0))
        save_file({name: weight.half() for name, weight in self.guesser_weights.items()}, Path(folder, GUESSER_NAME))

    @cached_property
    def guesser(self) -> Guesser:
        with torch.device("meta"):  # Random initial weights would move the global generator.
            guesser = Guesser()
        guesser.load_state_dict(self.guesser_weights, assign=True)
        return guesser.float()

    def pronounce(self, word: str) -> str:
        if known := self.lexicon.get(word.lower()):
            return known
        letters = word.replace("'", "")
        is_acronym = letters.isupper() and len(letters) <= _LONGEST_ACRONYM
        guess = "" if is_acronym else self.guesser.guess(word.lower())
        return guess or " ".join(self.lexicon[letter] for letter in letters.upper())

    def __call__(self, text: str) -> str:
        """Raises `ValueError` for a letter, digit or symbol that has no English reading."""
        units: list[str] = []
        for match in _UNIT.finditer(_without_accents(text)):
            if match["tag"]:
                units.append(match["tag"])
            elif match["word"]:
                units.append(self.lexicon["A"] if _is_letter_a(match) else self.pronounce(match["word"]))
            elif pause := _PAUSE_OF.get(match["mark"]):
                if units and units[-1][-1] not in PAUSES + "]":
                    units[-1] += pause
            elif not unicodedata.category(match["mark"]).startswith("P"):
                raise ValueError(
                    f"This checkpoint speaks English only and cannot read {match['mark']!r}. For Mandarin, use an "
                    "imported checkpoint: ditar speak --model openbmb/VoxCPM2."
                )
        return " ".join(_with_final_pause(units))


def _without_accents(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text).translate(_PLAIN_LETTERS)
    return "".join(char for char in decomposed if not unicodedata.combining(char))


def _is_letter_a(word: re.Match[str]) -> bool:
    """Whether the word is the "A" of spelled letters, as in "nine A M", and not the article."""
    return word[0] == "A" and bool(_SPELLED_A.match(word.string, word.start()))


def _with_final_pause(units: Iterable[str]) -> list[str]:
    """The last word always ends a sentence, as it does in training."""
    units = list(units)
    last = max((index for index, unit in enumerate(units) if not unit.endswith("]")), default=None)
    if last is not None and units[last][-1] not in ".?!":
        units[last] = units[last].rstrip(",") + "."
    return units
