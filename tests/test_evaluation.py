import argparse
import io
import json
import runpy
import shutil
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

from ditar_hf.audio.events import Event
from ditar_hf.evaluation.challenge import Item, read_items, write_submission
from ditar_hf.evaluation.report import evaluate_folder, evaluate_pipeline
from ditar_hf.evaluation.search import search, write_generation_config
from ditar_hf.evaluation.summary import estimate
from ditar_hf.pipeline import load_pipeline
from ditar_hf.scoring.recognizer import Recognizer
from ditar_hf.scoring.selection import Selector
from ditar_hf.text.tags import TAGS

RATE = 16_000
ITEMS = [Item("a", "[laugh] red fox"), Item("b#1", "[sigh] red <b>fox"), Item("c", "[laugh]你好")]


class Speaker:
    """A pipeline whose audio is a constant: a tenth of the guidance scale, plus a hundredth of the seed."""

    def __init__(self, fails_after=None):
        self.model, self.spoken, self.fails_after = torch.nn.Linear(1, 1), [], fails_after
        self.model.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.ones(1)})
        self.model.name_or_path, self.processor = "speaker", SimpleNamespace(tags=TAGS)
        self.model.precision, self.model.vocoder = "auto", None
        self.model.generation_option = {"guidance_scale": 2, "noise_scale": 0.9, "num_inference_steps": 10}.get

    def preprocess(self, text):
        if "§" in text:
            raise ValueError("Unreadable.")

    def __call__(self, texts, guidance_scale, noise_scale, seed, **options):
        if len(self.spoken) == self.fails_after:
            raise KeyboardInterrupt
        self.spoken += texts
        audio = np.full(RATE, guidance_scale / 10 + seed / 100, np.float32)
        return [{"audio": audio, "sampling_rate": RATE, "complete": noise_scale > 0} for _ in texts]


def scorers():
    return Selector(
        lambda audio, rate: "red fox" if abs(audio[0] - 0.2) < 0.001 else "red box",
        lambda audio, rate: [Event("laugh", 0, 0.5)],
        lambda audio, rate: 3.0,
    )


@pytest.fixture
def heard(monkeypatch):
    """What named recognisers were asked. They are right only when the guidance is 2 and the seed 1."""
    calls = []

    def decode(self, waveforms, language):
        calls.extend((self.name, round(float(waveform[0]), 2)) for waveform in waveforms)
        return ["red fox" if abs(waveform[0] - 0.21) < 0.001 else "red box" for waveform in waveforms]

    monkeypatch.setattr(Recognizer, "_is_whisper", False)
    monkeypatch.setattr(Recognizer, "_decode", decode)
    return calls


def test_the_challenge_file_is_read(tmp_path):
    rows = [{"utt_id": "x", "text_with_nvvs": "Well. [笑声]", "text": "Well."}, {"id": 7, "text": "<sigh> No."}]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8-sig")
    assert read_items(tmp_path / "in.jsonl") == [Item("x", "Well. [laugh]"), Item("7", "[sigh] No.")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        *((f"{name},Hi.", "Row 1.*cannot name a file") for name in ("../x", "a/b", "a\\b", "NUL", "-x", "x" * 201)),
        ("a,Hi.\nA,Ho.", "Rows 1 and 2"),
        ("a,Hi.\nb,", "Row 2.*no text"),
        ("a,[wobble]", "Row 1.*wobble"),
        ("", "no texts"),
    ],
)
def test_a_bad_input_file_is_refused(tmp_path, rows, message):
    (tmp_path / "in.csv").write_text(f"utt_id,text\n{rows}\n")
    with pytest.raises(ValueError, match=message):
        read_items(tmp_path / "in.csv")


def test_a_submission_is_valid_or_not_written(tmp_path):
    good = {"audio": np.zeros(24_000, np.float32), "sampling_rate": 24_000}
    write_submission(file := tmp_path / "out.zip", ITEMS, [good] * 3)
    with pytest.raises(ValueError, match="empty"):
        write_submission(file, ITEMS[:2], [good, good | {"audio": np.zeros(0)}])
    assert list(tmp_path.iterdir()) == [file]
    with zipfile.ZipFile(file) as archive:
        assert archive.namelist() == ["a.wav", "b#1.wav", "c.wav"]
        info = soundfile.info(io.BytesIO(archive.read("a.wav")))
    assert (info.samplerate, info.frames, info.channels, info.subtype) == (RATE, RATE, 1, "PCM_16")


def test_the_interval_is_the_binomials():
    result = estimate([{"covered": 1, "dnsmos": index % 2, "dnsmos_items": 1} for index in range(400)])
    assert result["intervals"]["dnsmos"] == pytest.approx([0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025], abs=0.008)
    assert estimate([{"covered": 1, "dnsmos": 3, "dnsmos_items": 1}])["intervals"] == {"dnsmos": None}


def test_a_resample_without_a_rare_tag_is_not_a_zero():
    hit = {"items": 1, "covered": 1, "true_positives": 1, "distance": 0}
    assert estimate([hit] * 2 + [{"false_positives": 0}] * 30)["intervals"]["recall"] == [1, 1]


def test_a_report_has_figures_by_tag_and_language(tmp_path):
    report = evaluate_pipeline(Speaker(), ITEMS, tmp_path, scorers())
    assert report == json.loads((tmp_path / "report.json").read_bytes())
    assert report["by_language"]["en"]["figures"]["wer"] == pytest.approx(1 / 5)
    assert report["by_language"]["zh"]["figures"]["recall"] == 1
    laugh, sigh = (report["by_tag"][tag]["figures"] for tag in ("laugh", "sigh"))
    assert (laugh["precision"], laugh["recall"], sigh["recall"]) == (pytest.approx(2 / 3), 1, 0)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert 'src="audio/b%231.wav"' in page
    assert "&lt;b&gt;fox" in page
    assert "<b>" not in page


def test_a_missing_file_lowers_coverage(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"a\.wav"):
        evaluate_folder(tmp_path, ITEMS, tmp_path / "out", scorers())
    soundfile.write(tmp_path / "a.wav", np.full((44_100, 2), 0.2), 44_100)
    report = evaluate_folder(tmp_path, ITEMS, tmp_path / "out", scorers())
    assert report["overall"]["figures"]["ca_f1"] == pytest.approx(0.5)
    assert "2 of 3 texts have no audio" in report["notes"][0]
    assert 'src="../a.wav"' in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_run_resumes_and_redoes_only_what_changed(tmp_path, heard):
    def run(tts, items=ITEMS, **options):
        evaluate_pipeline(tts, items, tmp_path, Selector("ears", None, None), 1, **options)
        return len(tts.spoken), len(heard)

    with pytest.raises(KeyboardInterrupt):
        run(Speaker(fails_after=1))
    with (tmp_path / "audio/spoken.jsonl").open("a") as journal:
        journal.write('["a", {"ke')
    assert run(Speaker()) == (2, 3)
    assert run(Speaker(), guidance_scale=2.0) == (0, 3)
    assert run(Speaker(), [Item("a", "New."), *ITEMS[1:]]) == (1, 4)
    assert run(Speaker(), seed=1) == (3, 7)
    retrained = Speaker()
    retrained.model.bias.data += 1
    assert run(retrained, seed=1) == (3, 7)


def test_an_unreadable_text_is_named_before_any_is_spoken(tmp_path):
    with pytest.raises(ValueError, match="'last'"):
        evaluate_pipeline(Speaker(fails_after=0), [*ITEMS, Item("last", "§")], tmp_path, scorers())


def test_someone_elses_audio_is_not_overwritten(tmp_path):
    (tmp_path / "audio").mkdir()
    (tmp_path / "audio/a.wav").write_bytes(b"mine")
    with pytest.raises(FileExistsError):
        evaluate_pipeline(Speaker(), ITEMS, tmp_path, scorers())
    assert (tmp_path / "audio/a.wav").read_bytes() == b"mine"


def test_search_finds_and_saves_the_best_setting(tmp_path):
    result = search(Speaker(), ITEMS[:1], tmp_path, [1, 2], [0, 0.9], [10, 4], scorers())
    assert result["best"] == {"guidance_scale": 2, "noise_scale": 0.9, "num_inference_steps": 4}
    assert (tmp_path / "search.md").read_text(encoding="utf-8").count("best") == 1
    assert (tmp_path / "search.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "generation_config.json").write_text('{"guidance_scale": 9, "other": 1}')
    write_generation_config(tmp_path, result["best"])
    assert json.loads((tmp_path / "generation_config.json").read_bytes()) == result["best"] | {"other": 1}


def test_a_real_checkpoint_speaks_with_the_setting_that_was_saved(tmp_path, tiny_folder):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    result = search(load_pipeline(folder, "cpu"), ITEMS[:1], tmp_path, [1.5], [0.4], [2], scorers(), max_patches=6)
    write_generation_config(folder, result["best"])
    report = evaluate_pipeline(load_pipeline(folder, "cpu"), ITEMS[:1], tmp_path, scorers(), max_patches=6)
    assert report["options"].items() >= result["best"].items()
    assert (tmp_path / "audio/a.wav").read_bytes() == (tmp_path / "w1.5_tau0.4_steps2/a.wav").read_bytes()


@pytest.mark.parametrize(
    "options", [{"noise_scales": [0.5, 2]}, {"guidance_scales": [float("nan")]}, {"metric": "track2_score"}]
)
def test_a_bad_search_is_refused_before_it_starts(tmp_path, options):
    with pytest.raises(ValueError, match=r"give one or more|cannot rank"):
        search(Speaker(fails_after=0), ITEMS, tmp_path, scorers=scorers(), **options)


@pytest.mark.parametrize(("name", "output"), [("evaluate", "report.html"), ("search", "search.png")])
def test_commands(tmp_path, monkeypatch, capsys, heard, name, output):
    command = __import__(f"ditar_hf.apps.commands.{name}", fromlist=["run"])
    monkeypatch.setattr(command, "pipeline_from", lambda args: Speaker())
    (tmp_path / "in.csv").write_text("text\nred fox\n")
    command.add_arguments(parser := argparse.ArgumentParser())
    command.run(parser.parse_args([str(tmp_path / "in.csv"), "-o", str(tmp_path), "--dnsmos", "none"]))
    assert "50.0" in capsys.readouterr().out
    assert (tmp_path / output).is_file()


def test_the_papers_tables_hear_no_clip_twice(tmp_path, monkeypatch, heard):
    (texts := tmp_path / "in.csv").write_text("text\nred fox\n")
    flags = "--finetuned x --pretrained y --guidance_scales 2 --noise_scales 0.9 --candidates 3 --dnsmos none"
    paths = ["--dev_file", str(texts), "--test_file", str(texts), "--output_dir", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["", *flags.split(), "--recognizer", "a", "--reporting_recognizer", "b", *paths])
    monkeypatch.setattr("ditar_hf.pipeline.load_pipeline", lambda *_: Speaker())
    for _ in range(2):
        runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/paper_tables.py"), run_name="__main__")
    assert heard == [("a", 0.2), ("a", 0.2), ("a", 0.21), ("a", 0.22), ("b", 0.1), ("b", 0.2), ("b", 0.21)]
    tables = json.loads((tmp_path / "tables.json").read_bytes())
    assert [row["figures"]["wer"] for row in tables["ladder"].values()] == [0.5, 0.5, 0.5, 0, 0]
    assert tables["adaptive_candidates"] == 2
