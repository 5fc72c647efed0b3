import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile

from ditar_hf.apps.cli import main
from ditar_hf.data.augment import augment
from ditar_hf.data.augment_speech import Synthesis, pipeline_speaker
from ditar_hf.data.corpus import audio_of, load_corpus
from ditar_hf.data.placement import add_tags, clause_pauses, split_words
from ditar_hf.data.report import corpus_report
from ditar_hf.text.tags import strip_tags

RATE = 24_000
SENTENCES = ["Here we go again.", "Well, [sigh] that was close!", "她说：“请按 START 键。”"]


def tone(hertz, seconds=0.5):
    return (0.3 * np.sin(np.arange(round(seconds * RATE)) * 2 * np.pi * hertz / RATE)).astype(np.float32)


@pytest.fixture
def endpoint(tmp_path):
    """A speech endpoint on loopback. It answers with the statuses in `script` first, and then with audio."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
            server.requests[-1]["headers"] = str(self.headers)
            status = server.script.pop(0) if server.script else 200
            soundfile.write(audio := io.BytesIO(), tone(300), RATE, format="WAV")
            self.send_response(200 if status == "junk" else status)
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(audio.getvalue() if status == 200 else b"{}")

    def run(*flags):
        sources = ["--base_url", f"http://127.0.0.1:{server.server_port}/v1", "--sentences", str(tmp_path / "s.txt")]
        main(["augment", "--output_dir", str(tmp_path / "out"), "--rows_per_tag", "6", *sources, *flags])

    (tmp_path / "s.txt").write_text("\n".join(SENTENCES), encoding="utf-8")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.run = [], [], run
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_endpoint_covers_positions_and_voices_and_retries(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-only")
    monkeypatch.setenv("DITAR_AUGMENT_API_KEY", "for-this-endpoint")
    endpoint.script += [429, 500, "junk", 400]
    endpoint.run("--tags", "Crying", "yawn", "--voices", "a", "b", "--spell", "cry=(sobs)")
    report = corpus_report(load_corpus(tmp_path / "out"))
    assert (report["tag"]["cry"][0], report["tag"]["yawn"][0], report["tag"]["sigh"][0]) == (6, 6, 0)
    assert [before for before, _ in report["position"].values()] == [4, 4, 4, 0]
    assert report["speaker"] == {"tts-1:a": (6, 6), "tts-1:b": (6, 6)}
    assert {(one["path"], one["key"]) for one in endpoint.requests} == {
        ("/v1/audio/speech", "Bearer for-this-endpoint")
    }
    assert all("(sobs)" in one["input"] or "[yawn]" in one["input"] for one in endpoint.requests)


def test_an_interrupted_run_resumes(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-only")
    monkeypatch.setenv("OPENAI_ORG_ID", "for-openai-only")
    endpoint.script += [200, 200, 401]
    with pytest.raises(SystemExit, match=r"401.*run again to resume"):
        endpoint.run("--tags", "cry", "--workers", "1")
    with (tmp_path / "out/augmented.jsonl").open("a") as manifest:
        manifest.write('{"audio": "audio/cut')
    next((tmp_path / "out/audio").iterdir()).unlink()
    endpoint.run("--tags", "cry")
    assert (len(endpoint.requests), len(load_corpus(tmp_path / "out"))) == (3 + 5, 6)
    assert "for-openai-only" not in str(endpoint.requests)


def test_a_checkpoint_is_tried_again_with_another_seed_and_gives_up(tmp_path):
    seeds = []

    def tts(text, seed, allow_incomplete):
        seeds.append(seed)
        return {"audio": tone(300), "sampling_rate": RATE, "complete": len(seeds) % 2 == 0}

    outcome = augment(Synthesis(pipeline_speaker(tts), "mine", SENTENCES), ["hum"], tmp_path, 3)
    assert (outcome.made, outcome.failed, len(set(seeds))) == (3, 0, 6)
    with pytest.raises(ValueError, match=r"5 examples failed in a row.*silent"):
        augment(Synthesis(lambda *_: (np.zeros(RATE), RATE), "mute", SENTENCES), ["hum"], tmp_path, 30)
    assert len(load_corpus(tmp_path)) == 3


@pytest.mark.parametrize("pause_seconds", [0.3, 0.0])
def test_spliced_clips_sound_where_the_text_has_their_tag(tmp_path, pause_seconds):
    speech = np.concatenate([tone(200), np.zeros(round(pause_seconds * RATE), np.float32), tone(200)])
    soundfile.write(tmp_path / "speech.wav", speech, RATE)
    soundfile.write(tmp_path / "clip.wav", tone(3000), RATE)
    (tmp_path / "metadata.csv").write_text("file_name,tag\nclip.wav,Sneezes\nclip.wav,laugh\n")
    (tmp_path / "t.tsv").write_text("audio\ttext\nspeech.wav\tHello, again.\nspeech.wav\tSo [laugh]\n")
    flags = {"train_file": tmp_path / "t.tsv", "clips": tmp_path, "output_dir": tmp_path / "out", "rows_per_tag": 3}
    main(["augment", *(f"--{name}={value}" for name, value in flags.items())])
    medial = "Hello, [sneeze] again." if pause_seconds else "Hello, again. [sneeze] Hello, again."
    corpus = load_corpus(tmp_path / "out")
    assert corpus["text"][:] == ["[sneeze] Hello, again.", medial, "Hello, again. [sneeze]"]
    for row, third in zip(corpus, range(3), strict=True):
        audio = audio_of(row, RATE)
        treble = np.square(np.diff(audio, 2))
        assert int(3 * np.average(np.arange(len(treble)), weights=treble) / len(audio)) == third


def test_a_pause_that_could_be_either_commas_is_not_used():
    speech = np.concatenate([tone(200), np.zeros(RATE // 4, np.float32), tone(200)])
    assert clause_pauses("Hello, again", speech, RATE) == [(7, pytest.approx(0.62, abs=0.02))]
    assert clause_pauses("Hello there, a, good friend", speech, RATE) == []
    assert clause_pauses("Hello again", speech, RATE) == []


@pytest.mark.parametrize("sentence", [*map(strip_tags, SENTENCES), 'He said "it\'s 3.5 - no?"'])
def test_placing_a_tag_keeps_the_sentence(sentence):
    for position in ("initial", "medial", "final", None):
        text = add_tags(split_words(sentence), 1, np.random.default_rng(0), ["hum"], position)
        assert text.replace("[hum]", "").replace(" ", "") == sentence.replace(" ", "")
        assert position is None or (text.startswith("["), text.endswith("]")) == (
            position == "initial",
            position == "final",
        )
