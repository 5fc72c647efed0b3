import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import (
    ASTConfig,
    ASTFeatureExtractor,
    ASTForAudioClassification,
    Wav2Vec2Config,
    Wav2Vec2CTCTokenizer,
    Wav2Vec2FeatureExtractor,
    Wav2Vec2ForCTC,
)

from ditar_hf.audio.events import Event
from ditar_hf.scoring import selection
from ditar_hf.scoring.base import Utterance
from ditar_hf.scoring.detector import Detection, Detector, TagResult, decode_events
from ditar_hf.scoring.dnsmos import Dnsmos, windows_of
from ditar_hf.scoring.evaluate_metrics import DnsmosMetric
from ditar_hf.scoring.judge import Rating
from ditar_hf.scoring.recognizer import Recognizer
from ditar_hf.scoring.selection import Scores, Selector, rank
from ditar_hf.scoring.transcripts import compare
from ditar_hf.scoring.windows import WINDOW_SAMPLES, cut_at_pauses, divide_transcript, share_windows

RATE = 16_000


def noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * RATE)).astype(np.float32)


@pytest.mark.parametrize("audio", [np.zeros((2, 100)), np.float32([0, np.nan])])
def test_bad_audio_is_refused(audio):
    with pytest.raises(ValueError, match=r"mono|NaN"):
        Utterance(audio, RATE, "Hi.")


def test_long_audio_is_cut_in_its_pauses():
    audio = noise(70)
    audio[24 * RATE : 25 * RATE] = 0
    pieces = cut_at_pauses(audio)
    assert 24 * RATE < len(pieces[0]) < 25 * RATE
    assert max(map(len, pieces)) <= WINDOW_SAMPLES
    np.testing.assert_array_equal(np.concatenate(pieces), audio)


def test_equal_texts_never_share_a_window():
    texts = ["Go on.", "go on", "Stop.", "", "Long.", "Wait."]
    assert share_windows([RATE, RATE, RATE, RATE, 27 * RATE, RATE], texts) == [[0, 2, 5], [1], [3], [4]]


@pytest.mark.parametrize(
    ("texts", "parts"),
    [
        (["A lifesaver.", "The end."], ["A life saver.", "The end."]),
        (["We left.", "They came."], ["We left.", "Oh, they came."]),
        (["We left.", "It rained hard.", "They came."], ["We left.", "", "They came."]),
        (["天气很好。", "走吧。"], ["天汽很好，", "走吧"]),
        (["One.", "Two."], ["", ""]),
    ],
)
def test_a_shared_transcript_is_divided(texts, parts):
    assert divide_transcript(" ".join(parts), texts) == parts


SENTENCES = st.lists(st.sampled_from(["a", "b.", "C", "好", "-"]), max_size=5).map(" ".join)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(SENTENCES, st.lists(SENTENCES, min_size=1, max_size=4))
def test_dividing_loses_no_word(heard, texts):
    parts = divide_transcript(heard, texts)
    assert len(parts) == len(texts)
    assert " ".join(parts).split() == heard.split()


def test_packing_gives_clips_their_words_and_retries_a_skipped_one(monkeypatch):
    replies, lengths = iter(["We left early. They came light.", "It rained."]), []
    monkeypatch.setattr(Recognizer, "_is_whisper", True)
    monkeypatch.setattr(Recognizer, "_spellings", None)
    monkeypatch.setattr(Recognizer, "_decode", lambda _, clips, __: [lengths.append(len(clips[0])) or next(replies)])
    texts = ["We left [sigh] early.", "It rained.", "They came late."]
    transcripts = Recognizer(pack=True)([Utterance(noise(1), RATE, text) for text in texts])
    assert [transcript.text for transcript in transcripts] == ["We left early.", "It rained.", "They came light."]
    assert lengths == [4.2 * RATE, RATE]


def test_a_function_hears_long_audio_in_pieces_and_no_silence():
    recognizer = Recognizer(lambda audio, rate: "word")
    assert recognizer.transcribe([noise(40), np.zeros(RATE), np.zeros(0)], RATE) == ["word word", "", ""]


def test_whisper_is_bounded_by_the_length_of_the_audio():
    recognizer = Recognizer("openai/whisper-tiny")
    pipeline = recognizer._pipeline
    [word] = pipeline.tokenizer.encode(" cat", add_special_tokens=False)
    pipeline.model.proj_out.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, torch.tensor(word), 1e4))
    [transcript] = recognizer([Utterance(noise(0.5), RATE, "A cat.")])
    assert transcript.text.split() == ["cat"] * 15


def test_a_ctc_model_transcribes(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "<unk>": 1, "|": 2, "A": 3}))
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = Wav2Vec2ForCTC(Wav2Vec2Config(vocab_size=4, conv_dim=[4] * 7, **sizes))
    model.lm_head.bias.data[3] = 100
    for part in (model, Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json")), Wav2Vec2FeatureExtractor()):
        part.save_pretrained(tmp_path)
    transcripts = Recognizer(str(tmp_path), pack=True)([Utterance(noise(1), 24_000, text) for text in ("A.", "Be.")])
    assert [(transcript.text, transcript.wer) for transcript in transcripts] == [("A", 0), ("A", 1)]


def test_decoding_ignores_flickers_and_parts_neighbours():
    frames = np.eye(3)[[0, 1, 0, 0, 0, 1, 1, 1, 0, 1, 1, 2, 2, 2, 2, 2]]
    assert decode_events(frames, ["a", "b"], 0.5, 5) == [Event("a", 2.5, 5.5), Event("b", 5.5, 8)]


def test_events_are_placed_by_the_speech_around_them():
    audio = np.concatenate([noise(1), np.zeros(3 * RATE), noise(2), noise(3)])
    detector = Detector(lambda audio, rate: [Event("hum", 9, 9.5), Event("laugh", 4, 6)])
    [detection] = detector([Utterance(audio, RATE, "[cry] aaa bbb [laugh] ccc ddd eee fff ggg hhh")])
    assert detection.tags == (TagResult("cry", 0), TagResult("laugh", 2, 2, 4, 6), TagResult("hum", None, 8, 9, 9.5))
    assert (detection.wanted, detection.missed, detection.units) == (2, 1, 8)


def test_the_shipped_detector_hears_a_hiss_and_nothing_in_silence():
    hiss = np.pad(np.diff(noise(0.9), 2), RATE // 2)
    state = torch.get_rng_state()
    heard, *quiet = Detector()(
        [Utterance(audio, RATE, "[hiss] [kazoo]") for audio in (hiss, np.zeros(RATE), np.zeros(1), np.zeros(0))]
    )
    [result] = heard.tags
    assert result.is_match
    assert (result.start, result.end) == pytest.approx((0.5, 1.4), abs=0.15)
    assert [detection.tags for detection in quiet] == [(TagResult("hiss", 0),)] * 3
    assert torch.equal(state, torch.get_rng_state())


def test_an_audioset_classifier_detects_through_the_label_map(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    labels = dict(enumerate(["Speech", "Giggle", "Cough"]))
    model = ASTForAudioClassification(ASTConfig(id2label=labels, max_length=100, **sizes))
    model.classifier.dense.bias.data = torch.tensor([9.0, 0.0, -9.0])
    model.save_pretrained(tmp_path)
    ASTFeatureExtractor(max_length=100).save_pretrained(tmp_path)
    utterances = [Utterance(noise(1), RATE, "[laugh] [cough] [lipsmack]")]
    assert Detector(tmp_path)(utterances)[0].tags == (TagResult("laugh", 0, 0, 0, 1), TagResult("cough", 0))
    with pytest.raises(ValueError, match="label map"):
        Detector(tmp_path, labels={"hum": ["Humming"]})(utterances)


def test_dnsmos_agrees_with_its_reference_code():
    reference = pytest.importorskip("speechmos.dnsmos")
    audio = noise(2.6) * np.sin(np.arange(round(2.6 * RATE)) / 900, dtype=np.float32)
    models = reference.__file__.removesuffix(".py") + "_models/"
    scorer = reference.DNSMOS(models + "sig_bak_ovr.onnx", models + "model_v8.onnx")
    scorer.audio_melspec = lambda audio: np.zeros((900, 120))  # Only P.808 needs it, and librosa is slow to start.
    score = DnsmosMetric().compute(predictions=[audio], all_windows=True)["dnsmos"]
    assert score == pytest.approx(scorer(audio, RATE, False)["ovrl_mos"], abs=1e-4)
    assert Dnsmos()([Utterance(np.zeros(0), RATE, "")]) == [1]


@pytest.mark.parametrize(("seconds", "few", "every"), [(0.01, 1, 1), (4, 1, 7), (9.01, 1, 1), (20, 3, 11)])
def test_dnsmos_windows(seconds, few, every):
    for all_windows, count in ((False, few), (True, every)):
        assert [len(window) for window in windows_of(noise(seconds), all_windows)] == [144_160] * count


def candidate(heard, found, dnsmos, rating=None):
    tag = TagResult("hum", 0, 0, 0.0, 1.0) if found else TagResult("hum", 0)
    return Scores(compare("[hum] red fox", heard), Detection((tag,), 2), dnsmos, rating and Rating(*[rating] * 5))


def test_rank_is_the_papers_sum():
    pool = [candidate("red fox", False, 3.0, 5), candidate("red box", True, 3.5, 1), candidate("", True, 4.0, 2)]
    assert rank(pool) == pytest.approx([0.4 + 0.2, 0.3 + 0.1 + 0.05, 0.1 + 0.3 + 0.1])
    assert rank(pool, {"dnsmos": 1}) == pytest.approx([0, 0.5, 1])
    assert rank([pool[0], pool[0]]) == [0, 0]
    assert rank([]) == []


def test_a_judge_that_failed_on_one_candidate_ranks_none():
    assert rank([candidate("red fox", True, 3.0, 5), candidate("red fox", True, 3.0)]) == [0, 0]


def test_perfect_means_every_word_and_every_tag():
    pool = [candidate("Red fox!", True, 1.0), candidate("red", True, 5.0), candidate("red fox", False, 5.0), Scores()]
    assert [scores.is_perfect for scores in pool] == [True, False, False, False]


def test_a_selector_of_functions_gives_json():
    selector = Selector(lambda *_: "red fox", lambda *_: [Event("hum", 0.0, 1.0)], lambda *_: 3.0)
    [scores] = selector.score([Utterance(noise(2), 24_000, "[hum] red fox")])
    assert scores == candidate("red fox", True, 3.0)
    data = json.loads(json.dumps(scores.to_dict()))
    assert data["detection"]["tags"] == [{"tag": "hum", "wanted_position": 0, "position": 0, "start": 0, "end": 1}]
    assert (data["transcript"]["text"], data["transcript"]["wer"], data["dnsmos"]) == ("red fox", 0, 3)


@pytest.mark.parametrize("weights", [{"asr": 1}, {"judge": -1}, {"dnsmos": float("nan")}])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="not a weight"):
        Selector(weights=weights)


def test_selection_goes_without_dnsmos_where_it_is_missing(monkeypatch):
    monkeypatch.setattr(selection, "is_dnsmos_installed", lambda: False)
    with pytest.warns(UserWarning, match="without DNSMOS"):
        assert Selector().names.keys() == {"recognizer", "detector"}


def test_selection_imports_no_optional_library():
    code = "import sys, ditar_hf.scoring.selection as s; s.Selector(dnsmos='speechmos'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"onnxruntime", "evaluate", "openai", "speechmos"} & set(modules)
