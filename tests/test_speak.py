import io
import json
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from tiny import never_stop

from ditar_hf import load_pipeline
from ditar_hf.apps import cli
from ditar_hf.apps.commands import speak as command

TEXT = "Well [sigh] here we go. That was close."


@pytest.fixture
def tts(tiny_folder, tmp_path, monkeypatch):
    tts = load_pipeline(tiny_folder, device="cpu", precision="float32")
    monkeypatch.setattr(command, "pipeline_from", lambda _: tts)
    monkeypatch.chdir(tmp_path)
    return tts


def speak(*arguments):
    cli.main(["speak", "--seed", "0", *arguments])


def assert_is_speech(file, tts):
    np.testing.assert_allclose(soundfile.read(file)[0], tts(TEXT, seed=0)["audio"], atol=1e-3)


@pytest.mark.parametrize("arguments", [[TEXT], [], ["-"], ["--text_file", "book.txt"]])
def test_text_from_any_source_goes_to_speech_wav(tts, monkeypatch, arguments):
    Path("book.txt").write_text(TEXT, encoding="utf-8-sig")
    with Path("book.txt" if arguments in ([], ["-"]) else os.devnull).open() as piped:
        monkeypatch.setattr(sys, "stdin", piped)
        speak(*arguments)
    assert_is_speech("speech.wav", tts)
    assert {path.name for path in Path().iterdir()} == {"book.txt", "speech.wav"}


@pytest.mark.parametrize(("name", "subtype"), [("a.FLAC", "PCM_16"), ("a.mp3", "MPEG_LAYER_III"), ("a.ogg", "OPUS")])
def test_the_suffix_picks_the_format(tts, name, subtype):
    speak(TEXT, "-o", name)
    assert soundfile.info(name).subtype == subtype
    assert soundfile.info(name).duration == pytest.approx(len(tts(TEXT, seed=0)["audio"]) / 8000, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([TEXT, "-o", "a.aac"], ".wav or .flac"),
        ([TEXT, "-o", "missing/a.wav"], "no folder"),
        ([TEXT, "-o", "folder.wav"], "ordinary"),
        ([TEXT, "--voice", "speech.wav"], "replace the voice prompt"),
        (["--challenge_file", "a.jsonl", "-o", "a.wav"], ".zip"),
        (["--text_file", "latin.txt"], "not UTF-8"),
        (["--text_file", "huge.txt"], "over 1,000,000"),
        (["--text_file", "missing.txt"], "missing.txt"),
    ],
)
def test_bad_files_fail_before_the_model_loads(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "pipeline_from", lambda _: pytest.fail("The model was loaded."))
    Path("folder.wav").mkdir()
    Path("latin.txt").write_bytes(b"caf\xe9")
    Path("huge.txt").write_text("a" * 1_000_001)
    with pytest.raises(SystemExit, match=message):
        speak(*arguments)


def test_a_failed_run_leaves_the_old_file(tts, capsys):
    Path("speech.wav").write_bytes(b"old")
    never_stop(tts.model, 0.0)
    for text, message in [("?!", "nothing to speak"), (TEXT, "did not stop")]:
        with pytest.raises(SystemExit, match=message):
            speak(text)
    assert [path.read_bytes() for path in Path().iterdir()] == [b"old"]
    speak(TEXT, "--allow_incomplete")
    assert soundfile.info("speech.wav").frames and "Sentence 2 was cut off" in capsys.readouterr().err


def test_standard_output_gets_only_wav(tts, capsysbinary):
    speak(TEXT, "-o", "-")
    assert_is_speech(io.BytesIO(capsysbinary.readouterr().out), tts)


def test_a_terminal_is_refused(tts, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with pytest.raises(SystemExit, match="terminal"):
        speak(TEXT, "-o", "-")


def test_a_closed_pipe_ends_quietly(tts, monkeypatch, capsys):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        speak(TEXT, "-o", "-")
    assert capsys.readouterr().err == ""


def test_the_challenge_file_becomes_a_submission(tts):
    rows = [{"utt_id": f"en_{index}", "text_with_nvvs": "Well. [laugh]"} for index in range(17)]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    speak("--challenge_file", "in.jsonl")
    with zipfile.ZipFile("submission.zip") as archive:
        assert archive.namelist() == [f"{row['utt_id']}.wav" for row in rows]
        assert soundfile.info(archive.open("en_16.wav")).samplerate == 16_000
    Path("in.jsonl").write_text(json.dumps({"utt_id": "blank", "text_with_nvvs": "?"}))
    with pytest.raises(SystemExit, match="'blank': There is nothing"):
        speak("--challenge_file", "in.jsonl")
