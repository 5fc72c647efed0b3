import gradio as gr
import httpx
import numpy as np
import pytest
import soundfile
from gradio_client import Client

from ditar_hf import load_pipeline
from ditar_hf.apps.demo import CANDIDATE_COLUMNS, launch_demo, speak
from ditar_hf.audio.events import Event
from ditar_hf.scoring.selection import Selector

FORM = {
    "text": "[sigh] Here we go.",
    "saved": "",
    "prompt": None,
    "prompt_text": "",
    "guidance_scale": 2,
    "noise_scale": 0.9,
    "best_of": 1,
    "seed": "0",
}


@pytest.fixture(scope="module")
def tts(tiny_folder):
    tts = load_pipeline(tiny_folder, device="cpu", precision="float32")
    tts.selector = Selector(lambda *_: "Here we go.", lambda *_: [Event("sigh", 0.0, 0.1)], lambda *_: 3.0)
    return tts


def test_the_page_speaks_to_this_machine_only(tts, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_SERVER_NAME", "0.0.0.0")
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    demo = launch_demo(tts)
    try:
        assert demo.server.config.host == "127.0.0.1" and not demo.analytics_enabled
        client = Client(demo.local_url, verbose=False, analytics_enabled=False)
        audio, *_ = client.predict(*FORM.values(), api_name="/speak")
        client.close()
        np.testing.assert_allclose(soundfile.read(audio)[0], tts(FORM["text"], seed=0)["audio"], atol=1e-3)
        for headers in ({"host": "site.example"}, {"origin": "https://site.example"}):
            assert httpx.get(f"{demo.local_url}config", headers=headers).status_code == 403
    finally:
        demo.close()


def test_candidates_come_with_scores_and_tag_times(tts):
    (_, audio), note, table, _, candidates = speak(tts, **FORM | {"best_of": 3})
    rows = [dict(zip(CANDIDATE_COLUMNS, row, strict=True)) for row in table["value"]]
    [kept] = [row for row in rows if row["Kept"] == "✓"]
    assert len(rows) == 3 and (kept["WER"], kept["DNSMOS"]) == ("0%", "3.00")
    assert kept["Tags heard"] == "sigh 0.0–0.1 s" and kept["Tags heard"] in note
    np.testing.assert_array_equal(candidates[kept["No."] - 1][1], audio)


def test_a_prompt_and_its_saved_copy_give_one_voice(tts, tmp_path):
    soundfile.write(file := tmp_path / "me.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 8000), 8000)
    tts.save_voice("me", file, "Good evening.")
    forms = {"prompt": str(file), "prompt_text": "Good evening."}, {"saved": "me"}, {}
    prompted, saved, plain = (speak(tts, **FORM | form)[0][1].tolist() for form in forms)
    assert prompted == saved != plain


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"text": " "}, "nothing to speak"),
        ({"text": "a" * 2001}, "2,000"),
        ({"seed": "<b>"}, "&lt;b&gt;"),
        ({"saved": "me", "prompt": "me.wav"}, "two voices"),
    ],
)
def test_errors_are_shown_as_text(tts, form, message):
    with pytest.raises(gr.Error, match=message):
        speak(tts, **FORM | form)
