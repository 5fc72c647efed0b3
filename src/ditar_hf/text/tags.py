"""The 16 nonverbal-vocalization (NVV) tags, and texts that contain them."""

import re

TAGS = (
    "breath", "sniff", "laugh", "cry", "cough", "throat clearing", "sneeze", "sigh",
    "gasp", "snore", "yawn", "hum", "moan", "hiss", "lipsmack", "burp",
)  # fmt: skip

TAG_PATTERN = re.compile(r"\[([^\[\]]+)\]")
"""A tag in canonical text, where square brackets mean nothing else. Group 1 is its name."""


def find_tags(text: str) -> list[str]:
    """The names of the tags in canonical text, in order."""
    return TAG_PATTERN.findall(text)


def strip_tags(text: str) -> str:
    """Canonical text without its tags."""
    return " ".join(TAG_PATTERN.sub(" ", text).split())
