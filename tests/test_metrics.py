"""Metrics against examples worked out from their definitions."""

from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ditar_hf.scoring.evaluate_metrics import ErrorRates, TagMetrics, Track2Score
from ditar_hf.scoring.judge import Rating
from ditar_hf.scoring.metrics import measure, objective
from ditar_hf.scoring.positions import Mark, marks_of, match_marks
from ditar_hf.scoring.selection import Scores
from ditar_hf.scoring.transcripts import compare


@pytest.mark.parametrize(
    ("text", "heard", "words", "errors"),
    [
        ("Well [sigh] here we go.", " well, here we go!", 4, 0),
        ("The cat sat down.", "The bat sat down there.", 4, 2),
        ("I can’t pay twenty-five dollars, Mr. Lee.", "I CAN NOT PAY $25 MISTER LEE", 7, 0),
        ("Bring it (the red one) here.", "Bring it here.", 6, 3),
        ("Bring it here.", "Bring it (coughs) here. [laughter]", 3, 0),
        ("Bring it here.", "", 3, 3),
        ("[laugh]", "", 0, 0),
        ("[laugh]", "Thank you.", 0, 2),
        ("还剩38个座位[sigh]。", "還剩三十八個座位", 8, 0),
        ("三十八。", "38", 3, 0),
        ("请按 START 键。", "请按stop键", 4, 1),
    ],
)
def test_word_errors(text, heard, words, errors):
    transcript = compare(text, heard)
    assert (transcript.words, transcript.word_errors) == (words, errors)


def test_a_spelled_sound_counts_in_wer_but_does_not_spoil_a_candidate():
    transcript = compare("He left. [laugh]", "He left. Ha ha ha!")
    assert (transcript.word_errors, transcript.word_errors_without_sounds, transcript.has_every_word) == (3, 0, True)
    assert not compare("He left.", "He left. Ha ha ha!").has_every_word
    assert not compare("It left. [laugh]", "It left. Laugh.").has_every_word
    assert not compare("It left. [laugh]", "He it left.").has_every_word
    assert compare("A lifesaver.", "A life saver.").has_every_word


def test_error_rates_pool_the_corpus():
    figures = ErrorRates().compute(references=["red fox [laugh]", "天气很好。"], predictions=["red box", "天汽好"])
    assert figures["wer"] == pytest.approx(3 / 6)
    assert figures["cer"] == pytest.approx(3 / 10)


def test_positions_count_words_or_characters():
    assert marks_of("[hum] Well, then [sigh] go. [cry][cry]", "en") == [("hum", 0), ("sigh", 2), ("cry", 3), ("cry", 3)]
    assert marks_of("好，[laugh]走 吧。[sigh]", "zh") == [("laugh", 2), ("sigh", 5)]


def test_tag_metrics():
    pairs = [
        ("a b [laugh] c d e", "a b c d [laugh] e"),  # 2 words off: a hit.
        ("[sigh] a b c d", "a b c [sigh] d"),  # 3 words off: a miss and a false alarm.
        ("[cry]一二三四五六七八九十", "[hum]一二三四五[cry]六七八九十"),  # 5 characters off: a hit. One extra.
        ("a [burp]", ""),  # Not covered.
    ]
    references, predictions = map(list, zip(*pairs, strict=True))
    assert TagMetrics().compute(references=references, predictions=predictions) == pytest.approx(
        {"precision": 2 / 4, "recall": 2 / 3, "f1": 4 / 7, "coverage": 3 / 4, "ca_f1": 24 / 37, "ntd": (0.4 + 0.5) / 2}
    )


@pytest.mark.parametrize(("prediction", "coverage"), [("a b", 1), ("", 0)])
def test_no_match_gives_zeros_and_no_distance(prediction, coverage):
    figures = TagMetrics().compute(references=["a [hum] b"], predictions=[prediction])
    assert figures == {"precision": 0, "recall": 0, "f1": 0, "coverage": coverage, "ca_f1": 0, "ntd": None}


def test_matching_prefers_more_pairs_and_breaks_ties_to_the_earlier():
    assert match_marks([Mark("a", 0), Mark("a", 2)], [Mark("a", 2), Mark("a", 4)], 2) == {0: 0, 1: 1}
    assert match_marks([Mark("a", 2)], [Mark("a", 1), Mark("a", 3)], 2) == {0: 0}


MARKS = st.lists(st.builds(Mark, st.sampled_from("ab"), st.integers(0, 6)), max_size=4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(MARKS, MARKS)
def test_matching_is_as_good_as_brute_force(wanted, found):
    def merit(pairs):
        pairs = [(wanted[left], found[right]) for left, right in pairs if right < len(found)]
        distances = [abs(a.position - b.position) for a, b in pairs if a.tag == b.tag]
        return sum(distance <= 2 for distance in distances), -sum(distance for distance in distances if distance <= 2)

    pairs = match_marks(wanted, found, 2)
    assert len(set(pairs.values())) == len(pairs) == merit(pairs.items())[0]
    orders = permutations(range(len(found) + len(wanted)), len(wanted))
    assert merit(pairs.items()) == max(merit(enumerate(order)) for order in orders)


def test_track2_score_averages_before_it_clips_and_weighs_languages_alike():
    ratings = [Rating(5, 5, 5, 5, 5), Rating(0, 0, 3, 3, 3), Rating(0, 0, 1, 5, 1)]
    english, mandarin = 100 * (0.55 * 1.5 / 4 + 0.45 * 3 / 4), 15
    figures = Track2Score().compute(predictions=[vars(rating) for rating in ratings], languages=["en", "en", "zh"])
    assert figures == {"track2_score": pytest.approx((english + mandarin) / 2)}


def test_nothing_measured_gives_no_figures():
    assert measure([], []) == measure([None, Scores()], ["en", "en"]) == {}
    assert objective({}) == 0


def test_objective_uses_fixed_scales():
    assert objective({"wer_without_sounds": 0.1, "f1": 0.5, "dnsmos": 3}) == pytest.approx((0.18 + 0.15 + 0.05) / 0.6)
    assert objective({"wer_without_sounds": 7.0}) == 0
