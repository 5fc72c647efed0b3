"""The ways in which people, corpora and other synthesisers write the tags, and their canonical form."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from .language import HAN
from .tags import TAGS

# Letter case, spaces, hyphens and underscores do not matter. Each row starts with the challenge baseline's spelling.
SPELLINGS = {
    tag: tuple(row.split(", "))
    for tag, row in {
        "breath": "呼吸, 呼吸声, 吸气, 呼气, 喘气, breaths, breathe, breathes, breathing, quick breath, deep breath, "
        "inhale, inhales, inhaling, exhale, exhales, exhaling, panting, 🌬",
        "sniff": "吸鼻, 吸鼻子, sniffs, sniffing, sniffle, sniffles, sniffling, snort, snorts, 👃",
        "laugh": "笑声, 笑, 大笑, 轻笑, laughs, laughing, laughter, laughs harder, starts laughing, "
        "chuckle, chuckles, chuckling, giggle, giggles, giggling, 🤣, 😂",
        "cry": "哭声, 哭, 哭泣, cries, crying, sob, sobs, sobbing, 😭",
        "cough": "咳嗽, 咳嗽声, coughs, coughing, 😷",
        "throat clearing": "清嗓, 清嗓子, clear throat, clears throat, clearing throat, throat clear, 🗣",
        "sneeze": "打喷嚏, 喷嚏, sneezes, sneezing, 🤧",
        "sigh": "叹气, 叹息, sighs, sighing, 😤",
        "gasp": "惊讶, 倒吸气, gasps, gasping",
        "snore": "打鼾, 鼾声, 打呼噜, snores, snoring, 😴",
        "yawn": "哈欠, 打哈欠, yawns, yawning, 🥱",
        "hum": "哼唱, hums, humming",
        "moan": "呻吟, moans, moaning, groan, groans, groaning, 😖",
        "hiss": "嘶声, hisses, hissing",
        "lipsmack": "咂嘴, lip smacks, lip smacking, smacks lips",
        "burp": "不满, 打嗝, burps, burping, belch, belches",
    }.items()
}
CHINESE_TAGS = {tag: spellings[0] for tag, spellings in SPELLINGS.items()}
"""Each tag as the challenge baseline was trained to read it."""

_MOODS = ("惊讶", "不满")  # "Surprise" and "displeasure": in parentheses they are ordinary words.
_EMPHASIS = ("b", "strong")  # Markers round the words that a vocalization colours.
_GRUNT = "🐖"  # NonverbalTTS's one label that is none of our tags.
_LONGEST_LABEL = 40

_SQUARE_OPEN, _SQUARE_CLOSE = "[［【〔〖﹇", "]］】〕〗﹈"
_TO_PARENTHESES = str.maketrans(_SQUARE_OPEN + _SQUARE_CLOSE, "(（（（（（)）））））")
_OPEN, _CLOSE = re.escape(_SQUARE_OPEN + "(（"), re.escape(_SQUARE_CLOSE + ")）")
_INSIDE = f"[^{_OPEN}{_CLOSE}<＜〈>＞〉]*+"
_BRACKETED = re.compile(f"[{_OPEN}]{_INSIDE}[{_CLOSE}]|[<＜〈]{_INSIDE}[>＞〉]|[{_OPEN}{_CLOSE}]")
_EMOJI_TAGS = {word: tag for tag, row in SPELLINGS.items() for word in row if not word[0].isalpha()}
_EMOJI = re.compile(f"([{''.join(_EMOJI_TAGS)}])(?:\ufe0f|\\1)*+")
_LABEL = re.compile(rf"[{HAN}]{{1,4}}|[^\W\d_{HAN}]{{2,}}+(?:[ _-][^\W\d_]++){{0,2}}")
_EDITORIAL = re.compile(
    r"(?:sic|the|an|see|of|in|to|and|or|is|was|he|she|it|we|they|his|her|their|citation|emphasis|[ivx]+)\b", re.I
)


def canonicalize(text: str, tags: Sequence[str] = TAGS) -> str:
    """`text` with each tag written as `[name]`, and any other square brackets made round.

    Raises `ValueError` for what looks like a tag but is none of `tags`.
    """
    canonical, unmatched = _rewrite(text, tuple(tags))
    if unmatched:
        raise ValueError(unknown_tag_message(unmatched[0], tags))
    return canonical


def match_labels(text: str, tags: Sequence[str] = TAGS) -> tuple[str, list[str]]:
    """A transcript in canonical form, without the labels that match none of `tags`; and those labels."""
    canonical, unmatched = _rewrite(text.replace(_GRUNT + "\ufe0f", _GRUNT).replace(_GRUNT, "[grunt]"), tuple(tags))
    return " ".join(canonical.split()), unmatched


def tag_named(name: str, tags: Sequence[str] = TAGS) -> str:
    """The tag that a bare spelling such as `Laughter` or `throat_clearing` means. Raises `ValueError` if none."""
    if tag := _lookup(tuple(tags)).get(_key(name.strip("[]<>() "))):
        return tag
    raise ValueError(unknown_tag_message(name, tags, in_text=False))


def unknown_tag_message(label: str, tags: Sequence[str], in_text: bool = True) -> str:
    lookup = _lookup(tuple(tags))
    nearest = difflib.get_close_matches(_key(label), lookup, n=1, cutoff=0)
    return (
        f"Unknown tag [{label}]. "
        + (f"The nearest is [{lookup[nearest[0]]}]. " if nearest else "")
        + f"The supported tags are: {', '.join(tags) or 'none'}."
        + (" To have the words spoken, put them in parentheses." if in_text else "")
    )


def _key(label: str) -> str:
    return re.sub(r"[\s_|/\ufe0f-]", "", unicodedata.normalize("NFKC", label).casefold())


@lru_cache(maxsize=16)
def _lookup(tags: tuple[str, ...]) -> dict[str, str]:
    """A user's own tag, say `chuckle`, outranks the table's reading of that word."""
    spelled = {_key(spelling): tag for tag in tags for spelling in SPELLINGS.get(tag, ())}
    return spelled | {_key(tag): tag for tag in tags}


def _rewrite(text: str, tags: tuple[str, ...]) -> tuple[str, list[str]]:
    lookup, unmatched = _lookup(tags), []

    def replace(match: re.Match[str]) -> str:
        opener, label = match[0][0], match[0][1:-1]
        key, is_round = _key(label), opener in "(（"
        if key in lookup and not (is_round and key in _MOODS):
            return f"[{lookup[key]}]"
        if not is_round and _looks_like_tag(label, opener) and match[0][-1] not in ")）":
            unmatched.append(label.strip("|/ "))
            return _gap(match)
        return match[0].translate(_TO_PARENTHESES)

    text = _EMOJI.sub(lambda match: f"[{tag}]" if (tag := lookup.get(match[1])) else match[0], text)
    return _BRACKETED.sub(replace, _without_span_ends(text, lookup)), unmatched


def _without_span_ends(text: str, lookup: dict[str, str]) -> str:
    """A span such as `<crying/>…</crying>` is one tag, at its start."""
    opened = set()

    def replace(match: re.Match[str]) -> str:
        label = match[0][1:-1]
        key = _key(label)
        name = lookup.get(key, key)
        if (label.startswith("/") and name in opened) or (match[0][0] == "<" and label.strip("/").lower() in _EMPHASIS):
            return _gap(match)
        if key in lookup or _looks_like_tag(label, match[0][0]):
            opened.add(name)
        return match[0]

    return _BRACKETED.sub(replace, text) if "/" in text or "<" in text else text


def _looks_like_tag(label: str, opener: str) -> bool:
    """Up to three plain words. Angle brackets must hug them, or they are "less than" and "greater than"."""
    label = (label.strip() if opener in _SQUARE_OPEN else label).strip("|/")
    return len(label) <= _LONGEST_LABEL and bool(_LABEL.fullmatch(label)) and not _EDITORIAL.match(label)


def _gap(match: re.Match[str]) -> str:
    """What a removed marker leaves: a space, if two English words would otherwise run together."""
    neighbours = match.string[max(match.start() - 1, 0) : match.start()] + match.string[match.end() : match.end() + 1]
    return " " if len(neighbours) == 2 and neighbours.isascii() and neighbours.isalnum() else ""
