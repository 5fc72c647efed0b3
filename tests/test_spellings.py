import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ditar_hf.text.spellings import CHINESE_TAGS, SPELLINGS, canonicalize, match_labels, tag_named
from ditar_hf.text.tags import TAGS, find_tags, strip_tags


@pytest.mark.parametrize("brackets", ["[]", "<>", "［］", "【】", "＜＞"])
def test_every_spelling_in_every_bracket_and_case(brackets):
    assert tuple(SPELLINGS) == TAGS
    for tag, spellings in SPELLINGS.items():
        for spelling in (tag, *spellings):
            assert find_tags(canonicalize(f"a {brackets[0]}{spelling.upper()}{brackets[1]} b")) == [tag], spelling


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Well (Laughs) no", "Well [laugh] no"),
        ("好（叹气）吧", "好[sigh]吧"),
        ("[throatclearing][Throat_Clearing](clears throat)", "[throat clearing]" * 3),
        ("<|笑声|>", "[laugh]"),
        ("我<crying/>不想走</crying>了", "我[cry]不想走了"),
        ("<laughter>so</laughter>good", "[laugh]so good"),
        ("[laughing]<B>really</B>", "[laugh]really"),
        ("only an end </laugh>", "only an end [laugh]"),
        ("Oh 🌬️ well 🤣🤣🤣", "Oh [breath] well [laugh]"),
        ("(so [laugh] funny)", "(so [laugh] funny)"),
        ("as shown [1]", "as shown (1)"),
        ("[see the note on page 4]", "(see the note on page 4)"),
        ("he seen [sic] it", "he seen (sic) it"),
        ("(maybe) a < b and c > d", "(maybe) a < b and c > d"),
        ("他（不满）地说", "他（不满）地说"),
        ("an open [ bracket", "an open ( bracket"),
    ],
)
def test_canonical_form(text, expected):
    assert canonicalize(text) == expected


@pytest.mark.parametrize("written", ["[laguh]", "<laguh>", "【Laguh】"])
def test_unknown_tag_names_itself_the_nearest_and_the_rest(written):
    with pytest.raises(ValueError, match=r"(?i)\[laguh\].*nearest is \[laugh\].*throat clearing.*burp"):
        canonicalize(f"That was close {written} wasn't it?")


def test_own_tags_outrank_the_table():
    assert canonicalize("(Kazoo) <chuckle> [giggles]", (*TAGS, "kazoo", "chuckle")) == "[kazoo] [chuckle] [laugh]"
    with pytest.raises(ValueError, match="laughs"):
        canonicalize("[laughs]", ("sigh",))


def test_corpus_labels_without_a_match_are_returned():
    text, unmatched = match_labels("So [Uhm] yes[Question-en][Laughter] 🐖 <clap/>no</clap>")
    assert (text, unmatched) == ("So yes[laugh] no", ["Uhm", "Question-en", "grunt", "clap"])


def test_bare_names_and_baseline_spellings():
    assert tag_named("throat_clearing") == "throat clearing"
    assert (CHINESE_TAGS["gasp"], CHINESE_TAGS["burp"], CHINESE_TAGS["laugh"]) == ("惊讶", "不满", "笑声")
    with pytest.raises(ValueError, match="nearest is"):
        tag_named("wobble")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*"[]()<>【】［］/ 1B🤣", "laugh", "Sighs", "the end", "笑声"]), max_size=12).map("".join)
)
def test_result_is_canonical_and_stable(text):
    try:
        canonical = canonicalize(text)
    except ValueError:
        assert match_labels(text)[1]
        return
    assert set(find_tags(canonical)) <= set(TAGS)
    assert not set("[]［］") & set(strip_tags(canonical))
    assert canonicalize(canonical) == canonical
