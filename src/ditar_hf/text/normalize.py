"""Canonical text as it is spoken: numbers, symbols, addresses and abbreviations in words."""

import re
import unicodedata
from functools import lru_cache

from .language import HAN, HAN_PATTERN, Language, language_of
from .numerals import JOINT, apply_rules, compile_rules, read_numbers
from .split import sentences
from .tags import TAG_PATTERN

# In English and in Mandarin. Other mathematical and currency signs are read by their Unicode names.
_SYMBOLS = {
    "&": ("and", "和"), "@": ("at", "at"), "%": ("percent", "百分号"), "‰": ("per mille", "千分号"),
    "+": ("plus", "加"), "−": ("minus", "减"), "×": ("times", "乘"), "÷": ("divided by", "除以"),
    "±": ("plus or minus", "正负"), "=": ("equals", "等于"), "≠": ("is not equal to", "不等于"),
    "≈": ("about", "约等于"), "<": ("less than", "小于"), ">": ("greater than", "大于"),
    "≤": ("at most", "小于等于"), "≥": ("at least", "大于等于"), "→": ("to", "到"), "°": ("degrees", "度"),
    "$": ("dollars", "美元"), "£": ("pounds", "英镑"), "€": ("euros", "欧元"), "¥": ("yen", "元"),
    "§": ("section", "节"), "©": ("copyright", "版权"), "#": ("hash", "井号"), "~": ("", ""), "|": (",", "，"),
}  # fmt: skip
_POWERS = {"²": (" squared", "的平方"), "³": (" cubed", "的立方")}
_ADDRESS_MARKS = {
    ".": "dot", "/": "slash", ":": "colon", "-": "dash", "_": "underscore", "?": "question mark", "#": "hash",
    "~": "tilde", "@": "at", "=": "equals", "&": "and", "%": "percent", "+": "plus",
}  # fmt: skip
_TITLES = {
    "Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Dr": "Doctor", "Prof": "Professor", "St": "Saint", "Mt": "Mount",
    "Capt": "Captain", "Col": "Colonel", "Gen": "General", "Lt": "Lieutenant", "Sgt": "Sergeant", "Rev": "Reverend",
    "Gov": "Governor", "Sen": "Senator",
}  # fmt: skip
_LEADING = {"e.g.": "for example", "i.e.": "that is", "vs.": "versus", "vs": "versus", "approx.": "approximately"}
_TRAILING = {
    "etc": "et cetera", "Jr": "Junior", "Sr": "Senior", "Inc": "Incorporated", "Ltd": "Limited", "Corp": "Corporation",
    "St": "Street", "Dr": "Drive", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Dept": "Department",
    "Ph.D": "P H D",
}  # fmt: skip
_ROMAN = {
    "X" * tens + unit: 10 * tens + ones
    for tens in range(4)
    for ones, unit in enumerate(["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"])
    if tens or ones
}
_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("“”„‟«»「」『』《》", '"')
    | dict.fromkeys("‘’‚‛", "'")
    | {
        "。": ". ",
        "，": ", ",
        "、": ", ",
        "！": "! ",
        "？": "? ",
        "；": "; ",
        "：": ": ",
        "（": "(",
        "）": ")",
        "…": "...",
    }
)
_LOOKALIKES = {
    "`": "'",
    "´": "'",
    "ʼ": "'",
    "′": "'",
    "″": '"',
    "⁄": "/",
    "‐": "-",
    "‑": "-",
    "№": "No.",
    "™": "",
    "℠": "",
}
_LOOKALIKES |= {wide: unicodedata.normalize("NFKC", wide) for wide in "％＆＠＃．／－"}

_TAG_OR_RUN = re.compile(rf"{TAG_PATTERN.pattern}|[^\[\]]+")
_LETTER = rf"[^\W_{HAN}]"
_JOINTS_BETWEEN_WORDS = re.compile(rf"(?<={_LETTER}|[.,;:!?]){JOINT}++(?=\.?{_LETTER})")
_PATH = r"(?:[\w./:?#~@=&%+-]*[\w/])?"
_ADDRESS = re.compile(
    rf"(?<![\w-])(?<![\w-]\.)<?((?:https?://|www\.)\w{_PATH}|(?<![.+])[\w+-][\w.+-]*+@[\w-]++(?:\.[\w-]++)+"
    rf"|(?:[\w-]++\.)+(?:com|org|net|edu|gov|io|ai|cn|uk|dev)(?![A-Za-z])(?:/{_PATH})?)>?",
    re.ASCII,
)
_SENTENCE_END = re.compile(r"[\"')”]?(?:\s*+$|\n| [\"“]?[A-Z])")
_MARKUP = compile_rules(
    (r"(?m)^ ?(?:#++ |>++ )|([=+<>~|#])\1{2,}+", ""),
    (r"[-=]>", "→"),
    (r"<=", "≤"),
    (r">=", "≥"),
    (r"(?<=\b[A-G])#", "sharp"),
    (r"(?<![^\s(])#(?=[A-Za-z])", "hashtag"),
    (r"(?:(?<=\bI )|(?<=\b[Ww]e ))[❤♥](?= \w)", "love"),
)
_NUMBERED = re.compile(
    r"\b(?:(Chapter|CHAPTER|Part|PART|Book|BOOK|Volume|Act|ACT|Scene|Phase|War)"
    r"|(Henry|Edward|George|Charles|Louis|Elizabeth|James|William|Richard|Paul)(?! I\b| [VX]\.)) ([IVX]++)\b(?!')"
)
_ABBREVIATION = re.compile(
    rf"(?<![A-Za-z'])(?:(?P<leading>(?i:e\.g\.|i\.e\.)|approx\.|vs\b\.?)"
    rf"|(?P<short>{'|'.join(map(re.escape, _TITLES | _TRAILING))})(?![A-Za-z'])\.?"
    r"|(?P<letters>(?:[A-Z]\.){2,}+|[ap]\.m\.)(?!\w))"
)


def normalize(text: str) -> str:
    """Canonical text with everything but its tags written out in words, each sentence in its own language.

    Emoji and decoration are left out. Paragraph breaks stay, and other white space becomes single spaces.
    """
    has_han = bool(HAN_PATTERN.search(TAG_PATTERN.sub("", text)))
    text = _TAG_OR_RUN.sub(lambda run: run[0] if run[1] else _clean(run[0], has_han), text)
    overall = language_of(text)
    parts = [_read(part, language_of(part, overall)) for part in sentences(text)] if has_han else [_read(text, "en")]
    text = _JOINTS_BETWEEN_WORDS.sub(" ", "".join(parts)).replace(JOINT, "")
    return _single_spaced(_TAG_OR_RUN.sub(_expand_abbreviations, _single_spaced(text))).strip()


def _single_spaced(text: str) -> str:
    return re.sub(r"\s+", lambda gap: "\n\n" if gap[0].count("\n") > 1 else " ", text)


def _clean(text: str, has_han: bool) -> str:
    """Text whose letters and digits are in their ordinary forms. Chinese text keeps its own punctuation."""
    text = re.sub(r"(?<!m)[²³](?![⁰¹²³⁴-⁹])", lambda power: _POWERS[power[0]][has_han], text)
    text = re.sub(r"(?<=[0-9])(?=[⁰¹²³⁴-⁹])", "^", text)
    text = re.sub(r"[^ -_a-~\n]", lambda char: _ordinary(char[0]), text)
    text = re.sub(r"(?<=[A-Za-z])’(?=[A-Za-z])", "'", unicodedata.normalize("NFC", text))
    text = re.sub(r"(?<=\d)：(?=\d\d)", ":", text)
    return re.sub(r"  +", " ", text if has_han else text.translate(_PLAIN_MARKS))


@lru_cache(maxsize=8192)
def _ordinary(char: str) -> str:
    category = unicodedata.category(char)
    if char in _LOOKALIKES:
        return _LOOKALIKES[char]
    if char.isspace():
        return {"\r": "", "\u2029": "\n\n"}.get(char, " ")
    if category in ("Cc", "Cf", "Cs", "Co", "Me") or "\ufe00" <= char <= "\ufe0f":
        return " " if char == "\u200b" else ""
    if category == "Nd":
        return str(unicodedata.digit(char))
    if category[0] == "P" or category == "Sk":
        return char
    plain = unicodedata.normalize("NFKC", char).replace("⁄", "/")
    if category == "No" and char not in "⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉":  # "1½" is not 11/2.
        return f" {unicodedata.numeric(char):g} " if plain == char else f" {plain}"
    return plain


def _read(text: str, language: Language) -> str:
    return _TAG_OR_RUN.sub(lambda run: run[0] if run[1] else _read_run(run[0], language), text)


def _read_run(text: str, language: Language) -> str:
    text = _ADDRESS.sub(lambda address: _read_address(address[1], language), text)
    text = _NUMBERED.sub(_arabic, apply_rules(_MARKUP, text))
    return re.sub(r"[^A-Za-z\s\0.,']", lambda char: _read_symbol(char, language), read_numbers(text, language))


def _read_address(address: str, language: Language) -> str:
    marks = _ADDRESS_MARKS | ({".": "点", "/": "斜杠", ":": "冒号"} if language == "zh" else {})
    parts = re.findall(r"[A-Za-z]+|\d+|.", address)
    words = (" ".join(part.upper()) if part in ("http", "https", "www") else marks.get(part, part) for part in parts)
    return JOINT + JOINT.join(words) + JOINT


def _arabic(match: re.Match[str]) -> str:
    heading, monarch, numeral = match.groups()
    if numeral not in _ROMAN:
        return match[0]
    return f"{heading} {_ROMAN[numeral]}{JOINT}" if heading else f"{monarch} the {_ROMAN[numeral]}th"


def _read_symbol(match: re.Match[str], language: Language) -> str:
    char, category = match[0], unicodedata.category(match[0])
    if char in _SYMBOLS:
        words = _SYMBOLS[char][language == "zh"]
    elif category in ("Sm", "Sc") and not re.search("ARROW|SQUARE$|TRIANGLE", name := unicodedata.name(char)):
        words = name.lower().removesuffix(" sign")
    elif category[0] == "S" or category == "Cn":  # Cn: emoji newer than this Python's tables.
        words = ""
    elif "α" <= char.lower() <= "ω" and not re.search("[Ͱ-Ͽἀ-῿]{2}", _surroundings(match)):
        words = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
    else:
        return char
    return JOINT + words + JOINT


def _surroundings(match: re.Match[str]) -> str:
    return match.string[max(match.start() - 1, 0) : match.end() + 1]


def _expand_abbreviations(run: re.Match[str]) -> str:
    return run[0] if run[1] else _ABBREVIATION.sub(_expand, run[0])


def _expand(match: re.Match[str]) -> str:
    text, short = match.string, match["short"]
    before, after = text[max(match.start() - 24, 0) : match.start()], text[match.end() : match.end() + 4]
    gap = " " * after[:1].isalpha()
    if match["leading"]:
        return _LEADING[match["leading"].lower()] + gap
    stop = "." if match[0].endswith(".") and _SENTENCE_END.match(after) else ""
    if match["letters"]:  # "The U.S. Army" is commoner than a sentence that ends with such letters.
        return " ".join(match["letters"].upper().split(".")).strip() + ("" if after[1:2].isupper() else stop)
    precedes_name = bool(re.match(r" ?[A-Z]", after))
    follows_name = bool(re.search(r"[a-z,] [A-Z][a-z]+ $|(?:first|second|third|[a-z]{2}th)(?<!with) $", before))
    if short in ("Mr", "Mrs") or (short in _TITLES and precedes_name and not (short in _TRAILING and follows_name)):
        return _TITLES[short] + (gap if after.strip() else stop)
    if short == "Dr" and not follows_name:
        return _TITLES[short] + gap + stop
    return _TRAILING[short] + stop + gap if short in _TRAILING else match[0]
