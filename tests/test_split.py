import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ditar_hf.text.split import sentences, split_text
from ditar_hf.text.tags import find_tags


@pytest.mark.parametrize(
    ("text", "max_length", "pieces"),
    [
        ("Well [sigh] here we go again. [laugh]", 99, ["Well [sigh] here we go again. [laugh]"]),
        ("Hi. [laugh] Dr. Lee came.", 99, ["Hi.", "[laugh] Dr. Lee came."]),
        ("Hi. [sigh]\n\nNext one", 99, ["Hi. [sigh]", "Next one"]),
        ("[sigh]\n\nHello.\n\n* * *\n\nBye.", 99, ["[sigh] Hello. * * *", "Bye."]),
        ("门关了。[sigh]好。再见！", 99, ["门关了。", "[sigh]好。", "再见！"]),
        ("When the rain had stopped, we all walked home.", 30, ["When the rain had stopped,", "we all walked home."]),
        ("one two three four five six", 22, ["one two three", "four five six"]),
        ("so [throat clearing] yes", 8, ["so", "[throat clearing]", "yes"]),
        ("[laugh]", 99, ["[laugh]"]),
        ("Q", 99, ["Q"]),
        ("  ?!… ", 99, []),
        ("", 99, []),
    ],
)
def test_pieces(text, max_length, pieces):
    assert split_text(text, max_length) == pieces


def test_packing_fills_pieces():
    assert split_text("Go on. Stop it. Come here.", 16, pack=True) == ["Go on. Stop it.", "Come here."]
    assert split_text("你好。再见。", 16, pack=True) == ["你好。再见。"]


def test_a_long_text_keeps_every_sentence():
    lines = [f"This is “sentence” number {index} of many." for index in range(600)]
    assert split_text(" ".join(lines), 200) == lines


def test_limit_must_be_positive():
    with pytest.raises(ValueError, match="max_length is 0"):
        split_text("Hi.", 0)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*" .,?“”好。\n", "Word ", "a" * 30, "[throat clearing]", "[a. B]", ". "]), max_size=30),
    st.integers(17, 60),
    st.booleans(),
)
def test_nothing_is_lost_or_too_long(fragments, max_length, pack):
    text = "".join(fragments)
    pieces = split_text(text, max_length, pack)
    assert "".join(sentences(text)) == text
    assert re.findall(r"\w", "".join(pieces)) == re.findall(r"\w", text)
    assert [tag for piece in pieces for tag in find_tags(piece)] == find_tags(text)
    assert all(len(piece) <= max_length and re.search(r"\w", piece) for piece in pieces)
