import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from tiny import tiny_checkpoint

from ditar_hf import DiTARForSpeechGeneration, load_pipeline
from ditar_hf.data.prepared import write_prepared
from ditar_hf.scoring import selection
from ditar_hf.training.batches import Collator, Examples, PlanSampler
from ditar_hf.training.trainer import DiTARTrainer

TESTS = Path(__file__).parent
TEXTS = ["Hi.", "Oh [laugh] no.", "Good day.", "[sigh] Fine.", "It is late.", "Go on.", "Yes [cry]", "So it goes."]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    model, processor = tiny_checkpoint("nano")
    model.save_pretrained(folder := tmp_path_factory.mktemp("base"))
    processor.save_pretrained(folder)
    return folder


def write_corpus(folder, texts):
    rng = np.random.default_rng(0)
    with (folder / "train.jsonl").open("w") as file:
        for index, text in enumerate(texts):
            soundfile.write(folder / f"{index}.wav", rng.uniform(-0.5, 0.5, 3000 + 700 * index), 8000)
            print(json.dumps({"audio": f"{index}.wav", "text": text, "speaker": "ab"[index % 2]}), file=file)
    return folder / "train.jsonl"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), TEXTS)


def flags_of(**options):
    options = {"max_steps": 6, "per_device_train_batch_size": 4, "join_probability": 0.3, "use_cpu": True} | options
    return [part for name, value in options.items() for part in (f"--{name}", str(value))]


@pytest.fixture
def train(base, corpus, tmp_path, monkeypatch):
    def run(name, script="sft", **options):
        options = {"model_name_or_path": base, "train_file": corpus, "output_dir": tmp_path / name} | options
        monkeypatch.setattr(sys, "argv", [script, *flags_of(**options)])
        runpy.run_path(str(TESTS.parent / "examples" / f"{script}.py"), run_name="__main__")
        return tmp_path / name

    return run


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_pretraining_lowers_the_loss_and_gives_a_checkpoint_that_speaks(train):
    folder = train("run", "pretrain", max_steps=30, logging_steps=10, learning_rate=3e-3, activation_checkpointing=True)
    log = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    assert log[2]["loss"] < 0.8 * log[0]["loss"]
    tts = load_pipeline(folder)
    assert [voice["name"] for voice in tts.processor.known_voices["speakers"]] == ["a", "b"]
    assert tts("Hi.", allow_incomplete=True)["audio"].size


@pytest.mark.parametrize("options", [{}, {"muon": True}, {"lora_rank": 2}], ids=str)
def test_a_killed_and_resumed_run_matches_an_unbroken_one(train, monkeypatch, options):
    options = options | {"save_steps": 3, "rebalance": False}
    unbroken, step = train("unbroken", **options), DiTARTrainer.training_step

    def dies_at_step_four(self, *args):
        if self.state.global_step == 4:
            raise KeyboardInterrupt
        return step(self, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DiTARTrainer, "training_step", dies_at_step_four)
        train("broken", **options)
    (unbroken.with_name("broken") / "checkpoint-4").mkdir()  # As a kill in the middle of a save leaves it.
    with pytest.raises(ValueError, match="already holds a checkpoint"):
        train("broken", **options)
    torch.testing.assert_close(weights(train("broken", resume_from_checkpoint="last", **options)), weights(unbroken))


def test_two_processes_match_one_at_the_same_global_batch(train, base, corpus, tmp_path):
    alone = train("one", rebalance=False, optim="sgd", learning_rate=0.1)
    flags = flags_of(
        model_name_or_path=base,
        train_file=corpus,
        output_dir=tmp_path / "two",
        per_device_train_batch_size=2,
        rebalance=False,
        optim="sgd",
        learning_rate=0.1,
    )
    script = tmp_path / "with_toy_codec.py"
    script.write_text(
        f"import runpy, tiny\nrunpy.run_path({str(TESTS.parent / 'examples/sft.py')!r}, run_name='__main__')"
    )
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc_per_node=2",
    ]
    subprocess.run([*launch, script, *flags], check=True, env=os.environ | {"PYTHONPATH": str(TESTS)}, timeout=300)
    torch.testing.assert_close(weights(tmp_path / "two"), weights(alone))
    assert not torch.allclose(*(weights(folder)["networks.lm_to_dit.weight"] for folder in (alone, base)), atol=1e-4)


@pytest.mark.parametrize("rank", [4, 12])
def test_lora_with_a_new_tag_reloads_to_the_same_outputs(train, base, tmp_path, monkeypatch, rank):
    trainers, run = [], DiTARTrainer.run
    monkeypatch.setattr(DiTARTrainer, "run", lambda self: (trainers.append(self), run(self)))
    corpus = write_corpus(tmp_path, [*TEXTS, "Hear this [kazoo]"])
    folder = train("run", lora_rank=rank, add_tags="kazoo", train_file=corpus, learning_rate=0.01)
    trained, processor = trainers[0].speech_model.eval(), trainers[0].processor
    inputs, options = processor("Oh [kazoo] [laugh]"), {"seed": 0, "min_patches": 4, "max_patches": 4}
    expected = trained.generate(**inputs, **options).latents

    for saved in (folder, folder / "adapter", folder / "checkpoint-6"):
        tts = load_pipeline(saved)
        assert tts.processor("Oh [kazoo] [laugh]").input_ids.tolist() == inputs.input_ids.tolist()
        torch.testing.assert_close(tts.model.generate(**inputs, **options).latents, expected, atol=1e-3, rtol=1e-3)
    old, new = (
        DiTARForSpeechGeneration.from_pretrained(base).get_input_embeddings().weight,
        tts.model.get_input_embeddings().weight,
    )
    laugh, letter = processor.encode_text("[laugh]")[0], processor.encode_text("H")[0]
    assert torch.equal(old[letter], new[letter])
    assert not torch.allclose(old[laugh], new[laugh])
    assert not torch.allclose(new[-1], old[-16:].mean(0), atol=1e-3)


def test_the_checkpoint_that_speaks_best_is_kept(train, corpus, monkeypatch):
    heard = iter(["no", "hi", "no"])

    class Scripted(selection.Selector):
        def __init__(self):
            super().__init__(lambda audio, sampling_rate: next(heard), detector=None, dnsmos=None)

    monkeypatch.setattr(selection, "Selector", Scripted)
    folder = train("run", eval_file=corpus, max_eval_samples=1, save_steps=2)
    torch.testing.assert_close(weights(folder), weights(folder / "checkpoint-4"))
    assert (folder / "samples" / "step-4" / "report.html").is_file()


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    rows = [
        {"text": "Hi.", "speaker": "ab"[size % 2], "latents": torch.ones(size, 8), "token_ends": [0.04, 0.08, 0.12]}
        for size in range(3, 40)
    ]
    return write_prepared(rows, tiny_checkpoint()[0].codec, tmp_path_factory.mktemp("prepared"))


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.integers(0, 36), min_size=1, max_size=90), st.integers(1, 9), st.floats(0, 1))
def test_an_epoch_has_each_row_once_and_joins_only_one_speaker(prepared, indices, batch_size, join_probability):
    plans = list(PlanSampler(Examples(prepared, np.array(indices), join_probability), batch_size, seed=0))
    assert sorted(rows[0] for rows, _ in plans) == sorted(indices)
    assert all(len({row % 2 for row in rows}) == 1 and set(rows) <= set(indices) for rows, _ in plans)


def test_joined_rows_keep_their_alignment(prepared):
    batch = Collator(*tiny_checkpoint("nano"))([([prepared[0], prepared[1]], 0)])
    assert batch["frame_tokens"].flatten().tolist() == [0, 1, 2, 3, 4, 5, 5, 5]
