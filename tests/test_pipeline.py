import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import torch
from tiny import never_stop, tiny_checkpoint
from transformers import TextToAudioPipeline, VitsConfig, VitsModel, VitsTokenizer, pipeline

from ditar_hf import IncompleteSpeechError, NVVTextToSpeechPipeline, load_pipeline
from ditar_hf.scoring.selection import Selector

PROMPT = np.random.default_rng(0).uniform(-0.3, 0.3, 8000)
LONG = "The ferry leaves at dawn. [sigh] Nobody is ready. Fine."


def stopping(at_once=True):
    """A pipeline whose stop head fires as early as it may, or never."""
    model, processor = tiny_checkpoint()
    never_stop(model, patches_per_token=0.2)
    with torch.no_grad():
        model.networks.stop_head.out_proj.bias[1] = 9 if at_once else -9
    return NVVTextToSpeechPipeline(model, processor=processor, device="cpu")


@pytest.fixture
def tts():
    return stopping()


def same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_task_gives_our_pipeline_and_leaves_other_models_alone(tiny_folder, tmp_path):
    ours = pipeline("text-to-speech", model=str(tiny_folder), seed=3, allow_incomplete=True)
    assert type(ours) is NVVTextToSpeechPipeline
    same(ours("Hi.")["audio"], ours("Hi.", forward_params={"seed": 3})["audio"])

    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "<unk>": 1, "h": 2, "i": 3}))
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "ffn_dim": 8, "flow_size": 8, "upsample_initial_channel": 16}
    vits = VitsModel(VitsConfig(vocab_size=4, **sizes))
    theirs = pipeline("text-to-speech", vits, tokenizer=VitsTokenizer(str(tmp_path / "vocab.json"), phonemize=False))
    assert type(theirs) is TextToAudioPipeline
    assert theirs("hi")["audio"].size


def test_a_seed_fixes_the_audio_whatever_else_is_in_the_batch(tts):
    alone = tts(LONG, seed=1)["audio"]
    same(tts(["Hi.", LONG, "Oops"], seed=1, batch_size=2)[1]["audio"], alone)
    assert not np.allclose(tts(LONG, seed=2)["audio"], alone)
    assert tts([]) == []


@pytest.mark.parametrize("voice", [{}, {"voice": PROMPT, "voice_text": "Hello there."}])
def test_the_stream_joins_to_the_whole(tts, voice):
    chunks = [chunk["audio"] for chunk in tts.stream(LONG, seed=1, min_patches=9, **voice)]
    assert len(chunks) > 9
    same(np.concatenate(chunks), tts(LONG, seed=1, min_patches=9, **voice)["audio"])


def test_threads_do_not_disturb_each_other(tts):
    expected = [tts(LONG, seed=seed)["audio"] for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        same(list(pool.map(lambda seed: tts(LONG, seed=seed)["audio"], range(4))), expected)


def test_sixty_sentences_all_arrive_in_the_first_ones_voice(tts):
    job = tts.preprocess("It is late. " * 60, seed=0)
    outputs = []
    while not job.done:
        outputs += tts.advance([job])
    assert len(outputs) == 60
    assert job.voice.text == "It is late."


@pytest.mark.parametrize("call", ["whole", "stream"])
def test_speech_that_runs_on_is_never_passed_off_as_fine(call):
    tts = stopping(at_once=False)
    with pytest.raises(IncompleteSpeechError, match="length limit at 'Hi there"):
        tts("Hi there.") if call == "whole" else list(tts.stream("Hi there."))
    assert not tts("Hi there.", allow_incomplete=True)["complete"]


def test_speech_that_stops_at_once_is_tried_again_and_then_refused(tts):
    tts.model.generation_config.min_patches_per_token = 0.5
    with pytest.raises(IncompleteSpeechError, match=r"too soon .*tries: 3"):
        tts("Please water the ferns tonight.")


def selector(heard):
    """Hears the next of `heard` in each candidate."""
    heard = iter(heard)
    return Selector(lambda audio, sampling_rate: next(heard), detector=None, dnsmos=None)


def test_best_of_keeps_the_best_and_reports_all(tts):
    out = tts("Good evening.", best_of=3, seed=0, selector=selector(["good", "good evening", "food"]))
    assert [candidate["chosen"] for candidate in out["candidates"]] == [False, True, False]
    same(out["audio"], out["candidates"][1]["audio"])
    same(out["candidates"][0]["audio"], tts("Good evening.", seed=0)["audio"])


def test_adaptive_mode_stops_at_the_first_perfect_candidate(tts):
    out = tts("Good evening.", best_of=5, adaptive=True, selector=selector(["good", "good evening"]))
    assert [candidate["chosen"] for candidate in out["candidates"]] == [False, True]


def test_best_of_prefers_a_candidate_that_ended_normally(tts):
    job = tts.preprocess("Good evening.", best_of=2, selector=selector(["good evening", "food"]))
    hear = job.hear

    def first_runs_on(take, chunk):
        if chunk.row == 0 and chunk.finish_reason:
            chunk.finish_reason = "length"
        return hear(take, chunk)

    job.hear = first_runs_on
    ((_, out),) = tts.advance([job])
    assert [candidate["chosen"] for candidate in out["candidates"]] == [False, True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_voice_is_the_same_in_any_form_and_leaves_no_audio_behind(tts, tmp_path, dtype):
    tts.model.to(dtype)
    soundfile.write(file := tmp_path / "me.wav", np.stack([PROMPT, PROMPT], 1), 8000, "FLOAT")
    tts.save_voice("Me", file, "Hello there.")
    expected = tts("Good evening.", voice="me", seed=0)["audio"]
    assert np.isfinite(expected).all()
    assert len(expected) == 3 * 2 * 320
    for voice in (file, str(file), file.read_bytes(), PROMPT, (8000, PROMPT), {"array": PROMPT, "sampling_rate": 8000}):
        same(tts("Good evening.", voice=voice, voice_text="Hello there.", seed=0)["audio"], expected)
    with pytest.raises(FileExistsError, match="already saved"):
        tts.save_voice("me", file, "Hello there.")


def test_a_missing_transcript_is_made(tts):
    tts.selector = selector(["Hello there."])
    assert tts.preprocess("Hi.", voice=PROMPT).voice.text == "Hello there."


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "nothing to speak"),
        ("   ", {}, "nothing to speak"),
        ("?!…", {}, "nothing to speak"),
        (None, {}, "must be a string"),
        ("That was close [laguh] no?", {}, r"laguh.*\[laugh\].*burp"),
        ("a" * 1_000_001, {}, "at most 1,000,000"),
        ("Hi.", {"best_of": 0}, "best_of is 0"),
        ("Hi.", {"guidance": 2}, "no option 'guidance'"),
        ("Hi.", {"noise_scale": "1"}, "noise_scale is '1'"),
        ("Hi.", {"voice_text": "Hi."}, "give voice too"),
        ("Hi.", {"voice": b"not audio"}, "not readable"),
        ("Hi.", {"voice": "nobody"}, "neither a file nor a saved voice"),
        ("Hi.", {"voice": "no/such.wav"}, "no audio file"),
        ("Hi.", {"voice": np.zeros(8000)}, "silent"),
        ("Hi.", {"voice": np.tile(PROMPT, 180)}, "180.0 s.* to 60 s"),
        ("Hi.", {"voice": PROMPT, "voice_text": ""}, "voice_text must be"),
        ("Hi.", {"voice": PROMPT, "voice_text": "word " * 200}, "800 letters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_a_clear_error(tts, text, options, message):
    with pytest.raises((ValueError, OSError), match=message):
        tts.stream(text, **options)


def test_a_tag_that_the_checkpoint_never_learned_draws_a_warning(tts):
    tts.processor.untrained_tags = ["burp"]
    with pytest.warns(UserWarning, match=r"not trained on \[burp\]"):
        tts("Oh [laugh] [burp]")


def test_an_unconverted_checkpoint_says_how_to_convert_it(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "voxcpm2", "lm_config": {}}')
    with pytest.raises(ValueError, match="ditar convert"):
        load_pipeline(tmp_path)


def test_a_missing_file_is_named(tiny_folder, tmp_path):
    shutil.copytree(tiny_folder, tmp_path / "copy", ignore=shutil.ignore_patterns("codec.*"))
    with pytest.raises(OSError, match=r"codec\.safetensors"):
        load_pipeline(tmp_path / "copy")
