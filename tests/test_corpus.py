import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import soundfile
import torch
from datasets import Audio, Dataset

from ditar_hf.apps.cli import main
from ditar_hf.data.corpus import audio_of, load_corpus
from ditar_hf.data.prepare import prepare
from ditar_hf.data.prepared import is_prepared, latents_of, load_prepared, prepared_codec, write_prepared
from ditar_hf.model.codecs import CODECS
from ditar_hf.model.codecs.base import Codec
from ditar_hf.model.codecs.streaming import Conv
from ditar_hf.text.tags import TAGS


class CountingCodec(Codec):
    """One strided convolution, which counts the rows that it encodes and can fail after some."""

    codec_type = "counting"
    latent_dim, frame_rate = 4, 10.0
    input_sampling_rate = sampling_rate = 8000
    rows, most_rows = 0, 10**9

    def build_encoder(self):
        return Conv(self.weights["weight"], stride=800)

    build_decoder = build_encoder

    def encode(self, waveform):
        if self.rows >= self.most_rows:
            raise KeyboardInterrupt
        self.rows += len(waveform)
        return super().encode(waveform)


def new_codec(seed=0):
    return CountingCodec({}, {"weight": torch.randn(4, 1, 1600, generator=torch.Generator().manual_seed(seed)) / 40})


def tone(path, seconds=0.5, rate=16_000, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    wave = 0.3 * np.sin(np.arange(round(seconds * rate)) * 2 * np.pi * 440 / rate)
    soundfile.write(path, np.stack([wave] * channels, 1), rate)
    return path


def jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def rows(tmp_path):
    names = [tone(tmp_path / f"{index}.wav", 0.35 + index / 10).name for index in range(6)]
    return [{"audio": name, "text": f"Row <laughter> {name[0]}", "token_ends": [0.25]} for name in names]


def test_audio_formats_paths_and_columns(tmp_path):
    files = [tone(tmp_path / "a b/0.flac", rate=44_100, channels=2), tone(tmp_path / "1.mp3"), tone(tmp_path / "2.ogg")]
    (tmp_path / "t.csv").write_text(
        "File Name,Transcript,Speaker ID,Lang\n"
        f"a b\\0.flac,Hi&nbsp;(LAUGHS),007,English\n{files[1]},好[叹气],,\n2.ogg,7,b,zh-CN",
        encoding="utf-8",
    )
    corpus = load_corpus(tmp_path / "t.csv")
    assert [(row["text"], row["speaker"], row["language"]) for row in corpus] == [
        ("Hi [laugh]", "007", "en"),
        ("好[sigh]", "", "zh"),
        ("7", "b", "zh"),
    ]
    assert [len(audio_of(row, 8000)) for row in corpus] == pytest.approx([4000] * 3, abs=5)


def test_bad_rows_are_named_before_training_or_counted(tmp_path, rows, caplog):
    (tmp_path / "junk.wav").write_text("junk")
    tone(tmp_path / "empty.wav", 0)
    bad = [{"text": "Hi"}, *({"audio": name, "text": "Hi"} for name in ("gone.wav", "junk.wav", "empty.wav"))]
    path = jsonl(tmp_path / "t.jsonl", [rows[0], *bad, rows[1] | {"text": "?!"}, rows[2] | {"text": "好"}])

    def check_text(text):
        if not text.isascii():
            raise ValueError("English only")

    causes = ["`audio` is missing", "no file at", "not readable", "no samples", "no word", "English only"]
    with pytest.raises(ValueError, match=r"6 of 7 rows.*--skip_bad_rows") as error:
        load_corpus(path, check_text=check_text)
    for number, (line, cause) in enumerate(zip(str(error.value).splitlines()[1:], causes, strict=True), 2):
        assert f"line {number}: " in line
        assert cause in line
    assert len(load_corpus(path, check_text=check_text, skip_bad_rows=True)) == 1
    assert "Skipped 6 of 7 rows" in caplog.text


def test_unmatched_labels_are_counted_and_shown(tmp_path, rows, caplog):
    path = jsonl(tmp_path / "t.jsonl", [rows[0] | {"text": "[Uhm] so [Uhm] [kazoo]"}, rows[1]])
    assert load_corpus(path)[0]["text"] == "so"
    assert "[Uhm] 2, [kazoo] 1" in caplog.text
    assert load_corpus(path, (*TAGS, "kazoo"))[0]["text"] == "so [kazoo]"
    assert len(load_corpus(path, unmatched_labels="skip_row")) == 1
    with pytest.raises(ValueError, match=r"line 1: Unknown tag \[Uhm\]"):
        load_corpus(path, unmatched_labels="error")


def test_public_corpora_with_embedded_audio(tmp_path, rows):
    audio = {"bytes": (tmp_path / "0.wav").read_bytes(), "path": "elsewhere.wav"}
    (tmp_path / "hub/data").mkdir(parents=True)
    shards = {
        "train-0": {"audio": audio, "file_name": "x", "Result": "Oh 🗣️ yes", "speaker_id": 19},
        "train-1": {"audio": audio, "caption": "[coughing]<B>好</B>", "label": "coughing", "language": "ZH"},
        "test-0": {"audio": audio, "caption": "held out"},
    }
    for name, row in shards.items():
        pa.parquet.write_table(pa.Table.from_pylist([row]), tmp_path / f"hub/data/{name}.parquet")
    corpus = load_corpus(tmp_path / "hub")
    assert [(row["text"], row["speaker"]) for row in corpus] == [("Oh [throat clearing] yes", "19"), ("[cough]好", "")]
    assert len(audio_of(corpus[1], 16_000)) == 5600


def test_hub_data_sets_need_no_audio_decoder(tmp_path, rows, monkeypatch):
    dataset = Dataset.from_dict({"audio": [str(tmp_path / "0.wav")], "text": ["Hi"]}).cast_column("audio", Audio())
    calls = []
    monkeypatch.setattr(
        "ditar_hf.data.sources.load_dataset", lambda *name, split: calls.append((*name, split)) or dataset
    )
    assert load_corpus(["org/name:en", dataset], split="dev")["seconds"][:] == pytest.approx([0.35, 0.35])
    assert calls == [("org/name", "en", "dev")]
    with pytest.raises(FileNotFoundError, match="no file at"):
        load_corpus("nowhere/train.jsonl")


def test_audio_folders(tmp_path):
    for name in ("loose/ann/1.wav", "loose/bo/1.flac", "split/train/1.wav"):
        tone(tmp_path / name).with_suffix(".txt").write_text("Hello [sighs]\n")
    (tmp_path / "split/train/metadata.csv").write_text("file_name,text\n1.wav,From the table\n")
    assert [(row["speaker"], row["text"]) for row in load_corpus(tmp_path / "loose")] == [
        ("ann", "Hello [sigh]"),
        ("bo", "Hello [sigh]"),
    ]
    assert load_corpus(tmp_path / "split")["text"][:] == ["From the table"]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_prepared_latents_are_the_codecs(tmp_path, rows, batch_size):
    corpus, codec = load_corpus(jsonl(tmp_path / "t.jsonl", rows[::-1])), new_codec()
    prepared = prepare(corpus, codec, tmp_path / "out", batch_size=batch_size, shard_rows=4)
    assert prepared.column_names == ["text", "speaker", "language", "num_frames", "seconds", "latents", "token_ends"]
    for row, source in zip(prepared, corpus, strict=True):
        expected = codec.encode(torch.from_numpy(audio_of(source, 8000))[None])[0]
        torch.testing.assert_close(latents_of(row), expected, atol=2e-3, rtol=2e-3)
        assert (row["text"], row["token_ends"]) == (source["text"], [0.25])


def test_preparing_resumes_notices_changes_and_keeps_other_files(tmp_path, rows):
    def run(rows, most_rows=10**9):
        codec = new_codec()
        codec.most_rows = most_rows
        return prepare(load_corpus(jsonl(tmp_path / "t.jsonl", rows)), codec, tmp_path, shard_rows=2), codec.rows

    (tmp_path / "prepared-mine.arrow").write_text("mine")
    with pytest.raises(KeyboardInterrupt):
        run(rows, most_rows=5)
    with pytest.raises(ValueError, match="interrupted"):
        load_prepared(tmp_path)
    assert run(rows)[1] == 2

    tone(tmp_path / "5.wav", 2.0)
    edited = [rows[1] | {"text": "New"}, *rows[2:]]
    with pytest.raises(KeyboardInterrupt):
        run(edited, most_rows=0)
    assert len(load_prepared(tmp_path)) == 6
    prepared, encoded = run(edited)
    assert (encoded, len(prepared), prepared[0]["text"], prepared[4]["num_frames"]) == (1, 5, "New", 20)
    assert len(list(tmp_path.glob("*.arrow"))) == 4
    assert (tmp_path / "prepared-mine.arrow").read_text() == "mine"


def test_audio_that_fails_only_when_decoded_is_named(tmp_path, rows):
    soundfile.write(tmp_path / "1.wav", np.full(800, np.nan), 8000, "FLOAT")
    corpus = load_corpus(jsonl(tmp_path / "t.jsonl", rows))
    with pytest.raises(ValueError, match=r"row 2 \(.*1\.wav\)"):
        prepare(corpus, new_codec(), tmp_path / "out")
    assert len(prepare(corpus, codec := new_codec(), tmp_path / "out", skip_bad_rows=True)) == 5
    assert codec.rows == 0


def test_the_format_guards_its_codec_and_version(tmp_path, monkeypatch):
    monkeypatch.setitem(CODECS, "counting", CountingCodec)
    rows = [{"text": "好", "latents": torch.ones(5, 4)}]
    assert not is_prepared(tmp_path)
    row = write_prepared(rows, new_codec(), tmp_path)[0]
    assert (row["language"], row["seconds"], row["token_ends"]) == ("zh", 0.5, [])
    assert len(load_prepared(tmp_path, prepared_codec(tmp_path))) == 1
    with pytest.raises(ValueError, match="another codec"):
        load_prepared(tmp_path, new_codec(1))
    with pytest.raises(ValueError, match="another codec"):
        write_prepared(rows, new_codec(1), tmp_path)
    with pytest.raises(ValueError, match=r"must be \(frames, 4\)"):
        write_prepared([{"text": "a", "latents": torch.ones(4, 5)}], new_codec(), tmp_path)
    (tmp_path / "prepared.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="format version 2"):
        load_prepared(tmp_path)


def test_prepare_command(tmp_path, rows, monkeypatch, capsys):
    monkeypatch.setattr("ditar_hf.apps.commands.prepare.load_codec", lambda name: new_codec())
    path = jsonl(tmp_path / "t.jsonl", [*rows, rows[0] | {"text": "<kazoo>"}])
    flags = ["--new_tags", "kazoo", "--max_repeats", "3", "--device", "cpu"]
    main(["prepare", "--train_file", str(path), "--output_dir", str(tmp_path / "out"), *flags])
    assert ["kazoo", "1", "3", "3.00"] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert len(load_prepared(tmp_path / "out", new_codec())) == 7
