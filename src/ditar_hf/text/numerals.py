"""Digits to words. wetext names the numbers.

It is given only what it reads well. On whole sentences it takes "$3.50" for three point five dollars, "the 1990s" for
seconds and "5 m" for minutes, loses the "one" of "1,234", and fails on "#1".
"""

import re
from collections.abc import Callable
from functools import lru_cache

from .language import HAN, Language

JOINT = "\0"
"""Stands round what a rule wrote. It becomes a space only where two words would run together."""

type Rule = tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]

_MOST_DIGITS = 15  # Longer numbers are read digit by digit.
_DIGITS = {"en": "zero one two three four five six seven eight nine".split(), "zh": list("零一二三四五六七八九")}  # noqa: SIM905
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_MONTH_OF = {spelling: month for month in _MONTHS for spelling in (month[:3], month)} | {"Sept": "September"}
# The unit, its hundredth, and its Chinese name. A slash parts an irregular singular from its plural.
_CURRENCIES = {
    "$": ("dollar", "cent", "美元"),
    "£": ("pound", "penny/pence", "英镑"),
    "€": ("euro", "cent", "欧元"),
    "¥": ("yen/yen", "", "元"),
    "₹": ("rupee", "paisa/paise", "卢比"),
    "₩": ("won/won", "", "韩元"),
    "¢": ("cent", "", "美分"),
}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_UNITS = {
    "mm": "millimeter", "cm": "centimeter", "m": "meter", "km": "kilometer", "μm": "micrometer", "nm": "nanometer",
    "ft": "foot/feet", "yd": "yard", "mi": "mile", "sq ft": "square foot/square feet",
    "m2": "square meter", "km2": "square kilometer", "cm2": "square centimeter", "m3": "cubic meter",
    "μg": "microgram", "mg": "milligram", "g": "gram", "kg": "kilogram", "lb": "pound", "lbs": "pound", "oz": "ounce",
    "ml": "milliliter", "mL": "milliliter", "L": "liter", "tsp": "teaspoon", "tbsp": "tablespoon",
    "ms": "millisecond", "s": "second", "sec": "second", "min": "minute", "mins": "minute",
    "h": "hour", "hr": "hour", "hrs": "hour",
    "mph": "mile per hour/miles per hour", "km/h": "kilometer per hour/kilometers per hour",
    "kph": "kilometer per hour/kilometers per hour", "m/s": "meter per second/meters per second",
    "KB": "kilobyte", "kB": "kilobyte", "MB": "megabyte", "GB": "gigabyte", "TB": "terabyte",
    "Hz": "hertz/hertz", "kHz": "kilohertz/kilohertz", "MHz": "megahertz/megahertz", "GHz": "gigahertz/gigahertz",
    "W": "watt", "kW": "kilowatt", "kWh": "kilowatt hour", "V": "volt", "dB": "decibel", "kcal": "kilocalorie",
    "°": "degree", "°C": "degree Celsius/degrees Celsius", "°F": "degree Fahrenheit/degrees Fahrenheit",
    "k": "thousand/thousand",
}  # fmt: skip

_WHOLE = r"(?<!\d)(?:[1-9]\d{0,2}(?:,\d{3}){1,4}(?!\d)|\d++)"
_NUMBER = rf"(?:{_WHOLE}(?:\.\d++)?|(?<![\w.])\.\d++)"
_SIGN = f"[{''.join(_CURRENCIES)}]"
_MONTH = "|".join(sorted(_MONTH_OF, key=len, reverse=True))
_UNIT = "|".join(sorted(_UNITS, key=len, reverse=True))
_DAY = r"3[01]|[12]\d|0?[1-9]"
_MERIDIEM = r" ?([AaPp])(?:[Mm]\b|\.[Mm]\b(?:\.(?! [A-Z]|\s*$|\n))?)"  # A stop that may end the sentence stays.


def compile_rules(*rules: tuple[str, str | Callable[[re.Match[str]], str]]) -> tuple[Rule, ...]:
    return tuple((re.compile(pattern), reading) for pattern, reading in rules)


def apply_rules(rules: tuple[Rule, ...], text: str) -> str:
    for pattern, reading in rules:
        if isinstance(reading, str):
            text = pattern.sub(f"{JOINT}{reading}{JOINT}", text)
        else:
            text = pattern.sub(lambda match, read=reading: f"{JOINT}{read(match)}{JOINT}", text)  # type: ignore[misc]
    return text


def read_numbers(text: str, language: Language) -> str:
    """Text without tags, whose digits are ASCII, with every number in words."""
    if not re.search(r"\d", text):
        return text
    return apply_rules(_ENGLISH, text) if language == "en" else _read_mandarin(text)


@lru_cache(maxsize=4096)
def _wetext(text: str, language: Language = "en") -> str:
    import wetext  # It loads every grammar on import, which text without digits need not wait for.

    # It reads 1,234 as "thousand two hundred and thirty four".
    return re.sub(r"^(?=hundred|thousand)", "one ", wetext.normalize(text, lang=language))


def _digits(digits: str, language: Language = "en") -> str:
    return (" " if language == "en" else "").join(_DIGITS[language][int(digit)] for digit in digits)


def _number(written: str) -> str:
    whole, _, decimals = written.replace(",", "").partition(".")
    is_code = whole[:1] in ("", "0") or len(whole) > _MOST_DIGITS
    words = _digits(whole) if is_code else _wetext(f"{int(whole):,}")
    return f"{words} point {_digits(decimals)}".lstrip() if decimals else words


def _number_or_year(written: str) -> str:
    return _wetext(written) if re.fullmatch(r"1[1-9]\d\d|20\d\d", written) else _number(written)


def _ordinal(written: str) -> str:
    head, space, last = _number(written.lstrip("0") or "0").rpartition(" ")
    irregular = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth", "nine": "ninth"}
    return head + space + (irregular.get(last) or re.sub("y$", "ie", last).replace("twelve", "twelf") + "th")


def _counted(written: str, noun: str) -> str:
    singular, _, plural = noun.partition("/")
    return f"{_number(written)} {singular if written == '1' else plural or singular + 's'}"


def _money(sign: str, amount: str, scale: str | None = None) -> str:
    unit, hundredth, _ = _CURRENCIES[sign]
    whole, _, cents = amount.partition(".")
    if scale:
        plural = unit.partition("/")[2] or unit + "s"
        return f"{_number(amount)} {_SCALES.get(scale.lower(), scale)} {plural}"
    if not hundredth or len(cents) != 2:
        return _counted(amount, unit)
    parts = [(whole.lstrip("0"), unit), (cents.lstrip("0"), hundredth)]
    return " and ".join(_counted(count, noun) for count, noun in parts if count) or _counted("0", unit)


def _time(match: re.Match[str]) -> str:
    hours, minutes, seconds, half = match.groups()
    words = [_number(str(int(hours)))]
    if minutes and minutes != "00":
        words.append(f"oh {_digits(minutes[1])}" if minutes[0] == "0" else _number(minutes))
    elif not half:
        words.append("o'clock" if 1 <= int(hours) <= 12 else "hundred")
    if seconds and seconds != "00":
        words.append(f"and {_counted(str(int(seconds)), 'second')}")
    return " ".join([*words, f"{half.upper()} M"] if half else words)


def _date(year: str, month: str, day: str) -> str:
    if int(month) > len(_MONTHS):
        month, day = day, month
    if int(month) > len(_MONTHS):
        return ", ".join(map(_number_or_year, (day, month, year)))
    return f"{_MONTHS[int(month) - 1]} {_ordinal(day)}, {_number_or_year(year)}"


def _fraction(match: re.Match[str]) -> str:
    whole, top, bottom = match.groups()
    if int(top) >= int(bottom):  # As in 24/7 and 50/50.
        return " ".join(_number(part) for part in match.groups() if part)
    part = _counted(top, {"2": "half/halves", "4": "quarter"}.get(bottom) or _ordinal(bottom).removeprefix("one "))
    return f"{_number(whole)} and {re.sub('^one (?=half|quarter|third)', 'a ', part)}" if whole else part


def _digit_groups(match: re.Match[str]) -> str:
    return "plus " * match[0].startswith("+") + ", ".join(map(_digits, re.findall(r"\d+", match[0])))


def _dotted(match: re.Match[str]) -> str:
    return " dot ".join(map(_number, match[0].split(".")))


_ENGLISH = compile_rules(
    (rf"\b(\d{{4}})[-/](1[0-2]|0?[1-9])[-/]({_DAY})\b", lambda match: _date(*match.groups())),
    (rf"\b({_DAY})([-/])({_DAY})\2(\d{{4}}|(?<=/)\d\d)\b", lambda match: _date(match[4], match[1], match[3])),
    (r"(?<!\w)(?:\+\d{1,3}[ -]?)?(?:\(\d{3}\) ?|\d{3}[-. ])\d{3}[-.]\d{4}\b(?!-\d)", _digit_groups),
    (r"(?<!\w)\+\d{1,3}(?:[ -]\d{2,5}){2,5}\b|(?<![\d-])\d{3,}+(?:-\d++){2,}", _digit_groups),
    (rf"(?<![\w-])(?<!{_SIGN})(?!\d\d0-\d\d\d0)\d{{3}}-\d{{4}}\b", _digit_groups),
    (r"(?<!\d)\d++(?:\.\d++){2,}", _dotted),
    (r"\b[Nn]o\. ?(?=\d)|#(?=\d)", "number"),
    (r"\bpp\. ?(?=\d)", "pages"),
    (r"\bp\. ?(?=\d)", "page"),
    (r"\bv(?=\0)|\bv(?=\d+\.\d)", "version"),
    (r"(?<=\d) ?[-−] ?(?=\d[\d.]{0,20} ?=)", "minus"),
    (rf"(?<=[\d%])[-–~](?={_SIGN}?\d)|(?<=[\d ][ap]m)[-–](?=\d)", "to"),
    (rf"(?<![\w)\0-])[-−](?={_SIGN}?\.?\d)", "minus"),
    (rf"~ ?(?={_SIGN}?\d)", "about"),
    (r"(?<=\d) ?[x*] ?(?=\d)|(?<=\d)x\b", "times"),
    (r"(?<=\w)\^(?=\d)", "to the power of"),
    (r"(?<![\d:])(2[0-3]|[01]?\d):([0-5]\d)(?::([0-5]\d))?(?!:?\d)" + f"(?:{_MERIDIEM})?", _time),
    (r"(?<![\d.])(1[0-2]|0?[1-9])(?:\.([0-5]\d))?()" + _MERIDIEM, _time),
    (r"(?<=\d):(?=\d)", "to"),
    (
        rf"\b({_MONTH})(?:(?<!May)\.)? ({_DAY})(?:st|nd|rd|th)?\b(?![.,]\d|%)",
        lambda match: f"{_MONTH_OF[match[1]]} {_ordinal(match[2])}",
    ),
    (
        rf"\b(?:([Tt]he) )?(?<![.,])({_DAY})(?:st|nd|rd|th)? (?:of )?({_MONTH})\b(?:\.(?= \d))?",
        lambda match: f"{match[1] or 'the'} {_ordinal(match[2])} of {_MONTH_OF[match[3]]}",
    ),
    (rf"\b({_MONTH})\.?(?= \d{{4}}\b)", lambda match: _MONTH_OF[match[1]]),
    (
        rf"({_SIGN}) ?({_NUMBER})(?: ?((?:thousand|[mb]illion|trillion|(?<! )(?:[kKmMbB]|bn)))\b)?",
        lambda match: _money(*match.groups()),
    ),
    (rf"({_NUMBER}) ?({_SIGN})", lambda match: _money(match[2], match[1])),
    (r"(?<![\d.])(\d)' ?(\d\d?)(?:\"|'')", lambda match: f"{_number(match[1])} foot {_number(match[2])}"),
    (r"'?\b(1\d\d0|20\d0|[1-9]0)'?s\b", lambda match: re.sub("y$", "ie", _number_or_year(match[1])) + "s"),
    (rf"({_WHOLE})(?i:st|nd|rd|th)\b", lambda match: _ordinal(match[1])),
    (r"(?<![\d/.])(?:(\d{1,3}) )?([1-9]\d?)/([1-9]\d?|100)(?![\d/])", _fraction),
    (
        rf"(?<![A-Za-z])({_NUMBER}) ?({_UNIT})(?![\w'-])",
        lambda match: _counted(match[1], _UNITS[match[2]]),
    ),
    (_NUMBER, lambda match: _number_or_year(match[0])),
)


# Only characters that wetext's Mandarin grammar is known to take, and few at a time: it is slower than linear.
_MANDARIN_RUN = re.compile(
    r"[\u4e00-\u9fff0-9A-Za-z.,:/%+=~°-]{1,80}+[0-9A-Za-z.,:/%°-]{0,40}+(?:(?<=\d)[\u4e00-\u9fff])?"
)


def _read_mandarin(text: str) -> str:
    text = re.sub(rf"(?<=\d) (?=[{HAN}]|(?:{_UNIT})(?![A-Za-z]))|(?<=[{HAN}]) (?=\d)", "", text)  # Units must touch.
    text = re.sub(r"(?<=第)2(?![\d.])|(?<![\d.])2(?=[日号])", "二", text)
    text = re.sub(r"(?<![\d.,~-])2(?=次(?![方元]))", "两", text)
    text = re.sub(rf"({_SIGN}) ?({_NUMBER})([万亿]*)", _mandarin_money, text)
    text = re.sub(rf"\d{{{_MOST_DIGITS + 1},}}", lambda match: _digits(match[0], "zh"), text)
    text = _MANDARIN_RUN.sub(lambda run: _wetext(run[0], "zh") if re.search(r"\d", run[0]) else run[0], text)
    return re.sub(r"\d+", lambda match: _digits(match[0], "zh"), text)


def _mandarin_money(match: re.Match[str]) -> str:
    sign, amount, scale = match.groups()
    amount = amount.rstrip("0").rstrip(".") if "." in amount else amount
    return (amount or "0") + scale + _CURRENCIES[sign][2]
