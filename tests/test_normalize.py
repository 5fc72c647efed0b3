import re
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ditar_hf.text.language import language_of
from ditar_hf.text.normalize import normalize
from ditar_hf.text.phonemes import Phonemizer
from ditar_hf.text.spellings import SPELLINGS
from ditar_hf.text.tags import find_tags

READINGS = {
    "Gate 38 opens in 15 minutes.": "Gate thirty eight opens in fifteen minutes.",
    "$3.50": "three dollars and fifty cents",
    "£1, €0.05 or $1,000": "one pound, five cents or one thousand dollars",
    "$1.5 million, $5k": "one point five million dollars, five thousand dollars",
    "1,234": "one thousand two hundred and thirty four",
    "in 1984, the 1990s": "in nineteen eighty four, the nineteen nineties",
    "21st, 12th, -3.14, 1½, 50%": "twenty first, twelfth, minus three point one four, one and a half, fifty percent",
    "2024-03-05 at 3:05 pm": "March fifth, twenty twenty four at three oh five P M",
    "Jan. 5 or 13/05/1999": "January fifth or May thirteenth, nineteen ninety nine",
    "Up at 9 a.m. Then out.": "Up at nine A M. Then out.",
    "5 m, 1 km, 20 ℃, 5 m²": "five meters, one kilometer, twenty degrees Celsius, five square meters",
    "#1 on pp. 10-20": "number one on pages ten to twenty",
    "Call 555-0199, 007": "Call five five five, zero one nine nine, zero zero seven",
    "Dr. Lee lives on Main St. He is in St. Ives.": "Doctor Lee lives on Main Street. He is in Saint Ives.",
    "Cats, e.g. lions, etc.": "Cats, for example lions, et cetera.",
    "Henry VIII, Chapter IV, the U.S. Army": "Henry the eighth, Chapter four, the U S Army",
    "a < b & 5-3=2": "a less than b and five minus three equals two",
    "Mail <bo@mail.org> or see a.com/b_1.": "Mail bo at mail dot org or see a dot com slash b underscore one.",
    "“It’s ﬁne…” 👍🏽 Ｙｅｓ": '"It\'s fine..." Yes',
    "Um, 2 [throat clearing] or[r2d2]3": "Um, two [throat clearing] or[r2d2]three",
    "one\r\nline\r\n\r\nand  another": "one line\n\nand another",
    "还剩38个座位。": "还剩三十八个座位。",
    "还剩38个。Gate 38 is open.": "还剩三十八个。Gate thirty eight is open.",
    "第2名，2月2日，来 2 次，花了$3.50，走5 km": "第二名，二月二日，来两次，花了三点五美元，走五公里",
    '他说"好"[laugh]50%': '他说"好"[laugh]百分之五十',
    "?!…": "?!...",
}
UNCHANGED = [
    "她说：“雨快停了……”",
    "see you at noon",
    "请按 START 键，再打开 Settings。",
    "呃，钥匙在哪儿啊？",
    "Oops.",
    "Q",
    "好",
    "",
]
FRAGMENTS = [
    *"0123456789 .,:/-+$£%#&<=~'°½²π👍é—xms", "12", "000", "2024", "May ", " pm", "st", "Dr. ", "etc.", "U.S.", "a.com",
    " [laugh] ", " zebra ",
]  # fmt: skip
properties = settings(derandomize=True, deadline=None, max_examples=200)


@pytest.mark.parametrize(("text", "spoken"), [*READINGS.items(), *zip(UNCHANGED, UNCHANGED, strict=True)])
def test_reading(text, spoken):
    assert normalize(text) == spoken
    assert normalize(spoken) == spoken


@properties
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join))
def test_english_leaves_letters_and_punctuation_and_loses_nothing(text):
    spoken = normalize(text)
    assert all(unicodedata.category(char)[0] in "LPZ" for char in spoken)
    assert (find_tags(spoken), spoken.count("zebra")) == (find_tags(text), text.count("zebra"))
    assert normalize(spoken) == spoken


@properties
@given(st.lists(st.sampled_from([*FRAGMENTS, *'年月个第，。"\\']), max_size=10).map("".join))
def test_mandarin_leaves_no_digit_and_loses_no_character(text):
    spoken = normalize(f"呃这里有{text}只斑马啊")
    assert not re.search(r"[\d\0]", spoken)
    assert spoken.startswith("呃这里有")
    assert spoken.endswith("只斑马啊")
    assert normalize(spoken) == spoken


@properties
@given(st.integers(0, 999) | st.integers(0, 10**15 - 1) | st.integers(3, 14).map(lambda power: 10**power + 1))
def test_a_whole_number_adds_up_to_itself(number):
    small = (
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
        "seventeen eighteen nineteen"
    )
    tens = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
    values = {word: value for value, word in [*enumerate(small.split()), *zip(range(20, 100, 10), tens, strict=True)]}
    scales = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
    total = group = 0
    for word in normalize(f"{number:,}").replace(" and ", " ").split():
        if word in scales:
            total, group = total + group * scales[word], 0
        else:
            group = group * 100 if word == "hundred" else group + values[word]
    assert total + group == number


def test_text_without_digits_does_not_load_wetext(monkeypatch):
    monkeypatch.setitem(sys.modules, "wetext", None)
    assert normalize("Mr. Li & I. 好") == "Mister Li and I. 好"
    with pytest.raises(ImportError):
        normalize("908,070")


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("好 [throat clearing]", "zh"),
        ("请按 START 键，再打开 Settings。", "zh"),
        ("The word 你好 means hello.", "en"),
        ("[laugh] 38", "en"),
    ],
)
def test_language(text, language):
    assert language_of(text) == language


def test_phonemizer_reads_spelled_letters_and_other_latin_letters():
    phonemizer = Phonemizer({"a": "ɐ", "A": "eɪ", "m": "ɛm", "nine": "naɪn", "strasse": "stɹas"}, {})
    assert phonemizer(normalize("A Straße, 9am")) == "ɐ stɹas, naɪn eɪ ɛm."


def test_the_manual_is_true():
    page = (Path(__file__).parents[1] / "docs/tags.md").read_text(encoding="utf-8")
    examples = re.findall(r"(?m)^\| `(.+)` \| (.+) \|$", page.partition("## How text is read")[2])
    assert examples
    assert [(written, normalize(written)) for written, _ in examples] == examples
    for tag, spellings in SPELLINGS.items():
        row = re.search(rf"(?m)^\| `\[{tag}\]`.*", page)[0]
        assert all(spelling in row for spelling in spellings)
