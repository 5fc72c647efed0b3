"""Word and character errors of a transcript, after both texts are normalised."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jiwer
import wetext
from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

from ..text.language import HAN, language_of
from ..text.numerals import JOINT, read_numbers
from ..text.tags import find_tags, strip_tags

WORD = re.compile(rf"[{HAN}]|[^\s{HAN}]+")
"""A Chinese character, or a run of anything else."""

# How recognisers spell a vocalization that they hear.
_SOUND = re.compile(
    r"a?(?:h[aeou])+h*|a+h+|o+h+|u+g?h+|h*m+|s+h+|a+r?gh+|ahem|achoo|[pw]hew|[哈呵嘿嘻唉哎咳呜嗯哼啊嘶]"
)
# Whisper's normalisers delete what is in brackets, but a speaker reads it.
_BRACKETS = str.maketrans("()<>", "    ")


@dataclass(frozen=True)
class Transcript:
    """What a recogniser heard, and how far that is from the text. In Mandarin each character is a word.

    Attributes:
        word_errors_without_sounds: Leaves out a tag that was heard and spelled, such as "ha ha" or "ahem".
        has_every_word: The two texts differ only in such sounds and in spaces.
    """

    text: str
    words: int
    word_errors: int
    characters: int
    character_errors: int
    word_errors_without_sounds: int
    has_every_word: bool

    @property
    def wer(self) -> float:
        return self.word_errors / max(self.words, 1)

    @property
    def cer(self) -> float:
        return self.character_errors / max(self.characters, 1)


def normalized_words(text: str, language: str, spellings: Mapping[str, str] | None = None) -> list[str]:
    """Without tags, case or punctuation, and with one way to write each number."""
    text = strip_tags(text).replace("’", "'")
    if language == "en":
        text = EnglishTextNormalizer(spellings or {})(text)
    elif text:
        text = read_numbers(wetext.preprocess(text, traditional_to_simple=True), "zh")
        text = BasicTextNormalizer()(text.replace(JOINT, " "))
    return [word for word in WORD.findall(text) if any(map(str.isalnum, word))]


def edit_distance(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    counts = jiwer.process_words(" ".join(reference), " ".join(hypothesis))
    return counts.substitutions + counts.deletions + counts.insertions


def compare(text: str, heard: str, spellings: Mapping[str, str] | None = None) -> Transcript:
    """Count the errors of `heard` against canonical `text`. `spellings` maps British words to American ones."""
    language = language_of(text)
    reference = normalized_words(unicodedata.normalize("NFKC", text).translate(_BRACKETS), language, spellings)
    hypothesis = spoken = normalized_words(unicodedata.normalize("NFKC", heard), language, spellings)
    if find_tags(text):
        wanted = {*reference, "he"}
        spoken = [word for word in hypothesis if word in wanted or not _SOUND.fullmatch(word)]
    letters = "".join(reference)
    word_errors = edit_distance(reference, hypothesis)
    return Transcript(
        text=heard.strip(),
        words=len(reference),
        word_errors=word_errors,
        characters=len(letters),
        character_errors=edit_distance(letters, "".join(hypothesis)),
        word_errors_without_sounds=min(word_errors, edit_distance(reference, spoken)),
        has_every_word=letters in ("".join(spoken), "".join(hypothesis)),
    )
