"""Which sentences train nano, which tune it and which test it."""

import re
from pathlib import Path

SPLITS = {"test": slice(0, 600), "dev": slice(600, 1000), "train": slice(1000, None)}

# No digits, symbols, acronyms or abbreviations: normalisation leaves such a sentence's words alone.
_PLAIN = re.compile(r"(?!.*[A-Z]{2})(?!.*\b(?:Mr|Mrs|Ms|Dr|St)\b)[A-Za-z ,;:'\"?!-]+[.?!]?\"?")


def read_sentences(file: Path, split: str) -> list[str]:
    lines = file.read_text(encoding="utf-8").translate(str.maketrans("‘’“”", "''\"\"")).splitlines()
    return [line for line in lines[SPLITS[split]] if _PLAIN.fullmatch(line)]
