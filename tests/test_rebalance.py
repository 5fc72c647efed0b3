import json
from collections import Counter

import numpy as np
import pytest
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import HfArgumentParser

from ditar_hf.data.rebalance import RebalanceOptions, rebalance
from ditar_hf.data.report import corpus_report, format_report, save_report


def corpus(*groups):
    """Each group is a number of rows, their text, and optionally their other columns."""
    base = {"seconds": 2.0, "speaker": "", "language": "en"}
    return Dataset.from_list(
        [base | {"text": text} | dict(*more) for count, text, *more in groups for _ in range(count)]
    )


def counts(dataset, column="text", **options):
    return Counter(np.array(dataset[column][:])[rebalance(dataset, RebalanceOptions(**options))].tolist())


LONG_TAIL = corpus((400, "a [laugh]"), (100, "b [sigh]"), (3, "[cry] c"), (1, "[laugh] [cry] [cry]"), (50, "plain"))


def test_without_a_boost_it_is_the_papers_formula():
    seen = counts(corpus((400, "[laugh]"), (100, "[sigh]"), (4, "[cry]"), (50, "plain")), boost=1)
    assert seen == {"[laugh]": 400, "[sigh]": 200, "[cry]": 40, "plain": 50}


def test_the_rarest_tag_decides_and_boosts_stop_at_parity_and_the_cap():
    seen = counts(LONG_TAIL)
    assert seen == {"a [laugh]": 400, "b [sigh]": 401, "[cry] c": 60, "[laugh] [cry] [cry]": 20, "plain": 50}
    assert counts(LONG_TAIL, tag_boosts=["Laughter=2"])["a [laugh]"] == 800
    assert set(np.bincount(rebalance(LONG_TAIL, RebalanceOptions(rebalance=False)))) == {1}


def test_tags_are_repeated_when_all_are_rare():
    assert counts(corpus((996, "plain"), (4, "[cry]")))["[cry]"] == 20
    assert counts(corpus((5, "plain"))) == {"plain": 5}


@pytest.mark.parametrize(("ratio", "expected"), [(1, (300, 300)), (0.05, (30, 600)), (50, (600, 300))])
def test_language_ratio_up_to_the_cap(ratio, expected):
    seen = counts(corpus((30, "a"), (300, "好", {"language": "zh"})), "language", english_ratio=ratio)
    assert (seen["en"], seen["zh"]) == expected


def test_speaker_cap_and_length_filter(caplog):
    dataset = corpus(*((size, "a", {"speaker": name}) for name, size in {"x": 900, "y": 200, "z": 20, "": 20}.items()))
    assert counts(dataset, "speaker", max_speaker_share=0.4) == {"x": 80, "y": 80, "z": 20, "": 20}
    assert counts(corpus((2, "[cry] long", {"seconds": 31.0}), (3, "short"))) == {"short": 3}
    assert "Left out 2 of 5" in caplog.text


def test_it_is_seeded_and_follows_a_selection():
    first, again, other = (rebalance(LONG_TAIL, RebalanceOptions(boost=1.1), seed) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    assert rebalance(LONG_TAIL.select([500, 0, 1, 2])).tolist() == [0, 0, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_repeats": 0}, "max_repeats is 0"),
        ({"boost": float("nan")}, "boost is nan"),
        ({"tag_boosts": ["cry"]}, "such as cry=2"),
        ({"tag_boosts": ["burp=2"]}, "only these tags"),
        ({"english_ratio": 1}, "lacks English or Mandarin"),
        ({"max_seconds": 1}, "None of the 554"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        rebalance(LONG_TAIL, RebalanceOptions(**options))


def test_options_parse_as_flags():
    parser = HfArgumentParser(RebalanceOptions)
    flags = ["--no_rebalance", "--english_ratio", "2", "--tag_boosts", "cry=2", "hum=3"]
    assert parser.parse_args_into_dataclasses(flags)[0] == RebalanceOptions(
        rebalance=False, english_ratio=2, tag_boosts=["cry=2", "hum=3"]
    )
    assert "r_max" in parser.format_help()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 80), st.sampled_from(["a", "[cry]", "[hum] [cry]"])), min_size=3, max_size=6))
def test_caps_always_hold(groups):
    others = [{"speaker": str(index), "language": ("en", "zh")[index % 2]} for index in range(len(groups))]
    dataset = corpus(*((*group, more) for group, more in zip(groups, others, strict=True)))
    indices = rebalance(dataset, RebalanceOptions(max_repeats=5, english_ratio=2, max_speaker_share=0.4))
    assert np.bincount(indices).max() <= 5
    assert max(Counter(np.array(dataset["speaker"][:])[indices]).values()) <= 0.4 * len(indices) + 2


def test_report(tmp_path):
    texts = ["[sigh] [cry] Hi.", "So, [laugh] 好", "Hi. [laugh] !", "[kazoo]", "plain"]
    dataset = corpus(*((1, text, {"speaker": "$\\bad$\x1b"}) for text in texts))
    report = corpus_report(dataset, np.array([0, 1, 1, 1, 4]))
    assert report["position"] == {"initial": (2, 2), "medial": (1, 3), "final": (1, 0), "alone": (1, 0)}
    assert (report["tag"]["laugh"], report["tag"]["burp"], report["tag"]["kazoo"]) == ((2, 3), (0, 0), (1, 0))
    assert report["corpus"] == {"rows": (5, 5), "rows without a tag": (1, 1), "seconds": (10, 10)}
    assert "\x1b" not in format_report(report)
    save_report(report, tmp_path)
    assert json.loads((tmp_path / "corpus_report.json").read_text())["language"]["en"] == {"before": 5, "after": 5}
    assert (tmp_path / "corpus_report.png").read_bytes().startswith(b"\x89PNG")
