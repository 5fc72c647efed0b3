"""Converting as users do it: commands, caching, tags, and files that are wrong."""

import argparse
import fractions
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oracle
import pytest
import torch
from huggingface_hub import ModelCard, constants
from safetensors.torch import load_file, save_file
from transformers import pipeline

from ditar_hf import TAGS, add_tag_tokens, load_pipeline
from ditar_hf.apps.cli import main
from ditar_hf.apps.options import pipeline_from
from ditar_hf.convert import cache, checkpoint, convert_checkpoint, resolve_checkpoint
from ditar_hf.convert.text import BASELINE
from ditar_hf.text.spellings import CHINESE_TAGS

pytestmark = oracle.MARKS

SHORT = {"seed": 0, "min_patches": 2, "max_patches": 2, "num_inference_steps": 2, "allow_incomplete": True}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return oracle.write_checkpoint(tmp_path_factory.mktemp("vox"), oracle.small_config("2") | {"dtype": "bfloat16"})


@pytest.fixture(scope="module")
def converted(original, tmp_path_factory):
    return convert_checkpoint(original, tmp_path_factory.mktemp("ours"))


@pytest.fixture
def source(original, tmp_path):
    return shutil.copytree(original, tmp_path / "source")


@pytest.fixture(autouse=True)
def _offline_home(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def edit_tensors(name, change):
    def edit(folder):
        tensors = {key: tensor.clone() for key, tensor in load_file(folder / name).items()}
        change(tensors)
        save_file(tensors, folder / name)

    return edit


def edit_json(change, name="config.json"):
    def edit(folder):
        change(content := json.loads((folder / name).read_text()))
        (folder / name).write_text(json.dumps(content))

    return edit


def as_pickle(folder, old, new, wrap):
    torch.save(wrap(load_file(folder / old)), folder / new)
    (folder / old).unlink()


def test_the_command_writes_an_ordinary_checkpoint_in_shards(source, converted, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SHARD_SIZE", "60KB")
    main(["convert", str(source), str(folder := tmp_path / "new" / "ours")])
    shutil.rmtree(source)
    assert len(list(folder.glob("model-*.safetensors"))) > 2
    tts = pipeline("text-to-speech", model=str(folder), device="cpu")
    assert tts.model.dtype == torch.bfloat16
    assert {weight.dtype for weight in tts.model.codec.weights.values()} == {torch.float32}
    assert (tts.model.sampling().guidance_scale, tts.model.generation_option("min_patches")) == (1, 4)
    out = tts("Hello [laugh] 你好。Goodbye.", **SHORT)
    assert out["sampling_rate"] == 48_000 and np.isfinite(out["audio"]).all() and out["audio"].any()
    tts.save_pretrained(tmp_path / "saved")
    for other in (converted, tmp_path / "saved"):
        assert np.array_equal(
            load_pipeline(other, "cpu")("Hello [laugh] 你好。Goodbye.", **SHORT)["audio"], out["audio"]
        )
    card = (folder / "README.md").read_text(encoding="utf-8")
    assert "OpenBMB" in card and "`source`" in card and str(tmp_path) not in card


def test_pickles_give_the_same_checkpoint(source, converted, tmp_path, monkeypatch):
    monkeypatch.setattr("ditar_hf.convert.tensors._MOST_MAPPED_BYTES", 200_000)
    as_pickle(source, "model.safetensors", "pytorch_model.bin", dict)
    as_pickle(source, "audiovae.safetensors", "audiovae.pth", lambda tensors: {"state_dict": tensors, "metadata": {}})
    folder = convert_checkpoint(source, tmp_path / "ours")
    for name in ("model.safetensors", "codec.safetensors"):
        assert (folder / name).read_bytes() == (converted / name).read_bytes()


FAULTS = {
    "stop_proj.bias is missing": edit_tensors("model.safetensors", lambda t: t.pop("stop_proj.bias")),
    "lm_head.weight is not expected": edit_tensors(
        "model.safetensors", lambda t: t.update({"lm_head.weight": torch.ones(1)})
    ),
    r"stop_head.weight is \[3, 48\] instead of \[2, 48\]": edit_tensors(
        "model.safetensors", lambda t: t.update({"stop_head.weight": torch.ones(3, 48)})
    ),
    "decoder.model.0.weight_g is missing": edit_tensors(
        "audiovae.safetensors", lambda t: t.pop("decoder.model.0.weight_g")
    ),
    "architecture is 'voxcpm9'": edit_json(lambda config: config.update(architecture="voxcpm9")),
    "lacks 'hidden_size'": edit_json(lambda config: config["lm_config"].pop("hidden_size")),
    "wrong kind": edit_json(lambda config: config.update(dit_config=None)),
    "patch_size": edit_json(lambda config: config.update(patch_size="four")),
    "dit_mean_mode": edit_json(lambda config: config["dit_config"].update(dit_mean_mode=True)),
    "RoPE factors": edit_json(lambda config: config["lm_config"]["rope_scaling"]["short_factor"].pop()),
    "vocab_size in config.json is only 200": edit_json(lambda config: config["lm_config"].update(vocab_size=200)),
    "not valid JSON": lambda folder: (folder / "config.json").write_text("{"),
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
    "has no tokenizer.json": lambda folder: (folder / "tokenizer.json").unlink(),
    "tokenizer of .* cannot be read": lambda folder: (folder / "tokenizer.json").write_text("{}"),
    "has no audiovae.safetensors or audiovae.pth": lambda folder: (folder / "audiovae.safetensors").unlink(),
    "model.safetensors' is damaged": lambda folder: (folder / "model.safetensors").write_text("version https://git"),
    "objects other than tensors": lambda folder: as_pickle(
        folder, "audiovae.safetensors", "audiovae.pth", lambda t: {"state_dict": t, "note": fractions.Fraction(1, 2)}
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_and_leaves_nothing(source, tmp_path, message):
    FAULTS[message](source)
    with pytest.raises((ValueError, OSError), match=message):
        convert_checkpoint(source, tmp_path / "ours")
    assert list(tmp_path.iterdir()) == [source]


def test_a_failed_write_leaves_nothing(original, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save_file", interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert_checkpoint(original, tmp_path / "ours")
    assert not list(tmp_path.iterdir())


def test_wrong_arguments(original, converted, tmp_path):
    for arguments, message in {
        (original, original): "already exists",
        (converted, tmp_path / "ours"): "architecture is 'ditar'",
        (tmp_path / "nowhere", tmp_path / "ours"): "There is no folder",
        (original / "model.safetensors", tmp_path / "ours"): "is a file",
        (original, tmp_path / "ours", "--base", original): "no LoRA files",
    }.items():
        with pytest.raises(SystemExit, match=message):
            main(["convert", *map(str, arguments)])


def test_lora_files(original, converted, tmp_path):
    lora = oracle.write_lora(tmp_path / "lora", original, r=2, alpha=4, enable_lm=True)
    merged = Path(resolve_checkpoint(lora), "model.safetensors")
    before, after = load_file(converted / "model.safetensors"), load_file(merged)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "lm.layers" in name and "self_attn" in name}

    edit_json(lambda config: config.update(base_model=str(tmp_path / "gone")), "lora_config.json")(lora)
    with pytest.raises(OSError, match="--base"):
        resolve_checkpoint(lora)
    rename = lambda t: t.update({k.replace("base_lm.", "base_lm._orig_mod."): t.pop(k) for k in list(t)})  # noqa: E731
    edit_tensors("lora_weights.safetensors", rename)(lora)
    as_pickle(lora, "lora_weights.safetensors", "lora_weights.ckpt", lambda tensors: {"state_dict": tensors})
    again = convert_checkpoint(lora, tmp_path / "again", base=original)
    assert (again / "model.safetensors").read_bytes() == merged.read_bytes()

    edit_json(lambda config: config["lora_config"].update(r=8), "lora_config.json")(lora)
    with pytest.raises(ValueError, match=r"lora_A is \[2, \d+\] instead of \[8, "):
        convert_checkpoint(lora, tmp_path / "ours", base=original)
    (lora / "lora_config.json").unlink()
    with pytest.raises(FileNotFoundError, match="strength is unknown"):
        convert_checkpoint(lora, tmp_path / "ours", base=original)


def test_a_folder_converts_once_and_again_when_it_changes(source, monkeypatch):
    calls = []
    monkeypatch.setattr(cache, "convert_checkpoint", lambda *names: calls.append(convert_checkpoint(*names)))
    with ThreadPoolExecutor(2) as pool:
        (folder,) = set(pool.map(resolve_checkpoint, [source, source]))
    tts = pipeline_from(argparse.Namespace(model=str(source), device="cpu", precision="auto"))
    assert tts.model.name_or_path == folder and folder.startswith(constants.HF_HOME) and len(calls) == 1
    edit_tensors("model.safetensors", lambda tensors: tensors["stop_proj.bias"].add_(1))(source)
    assert resolve_checkpoint(source) != folder


def test_a_hub_id_needs_its_weights_only_once(original):
    repository = Path(constants.HF_HUB_CACHE, f"models--{BASELINE.replace('/', '--')}")
    snapshot = shutil.copytree(original, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    folder = resolve_checkpoint(BASELINE)
    (snapshot / "model.safetensors").unlink()
    assert resolve_checkpoint(BASELINE) == folder
    assert ModelCard.load(Path(folder, "README.md")).data.base_model == [BASELINE]
    assert load_pipeline(folder, "cpu").processor.tag_spellings["gasp"] == "[惊讶]"


def test_our_own_folders_are_left_alone(converted, tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    assert [resolve_checkpoint(folder) for folder in (converted, tmp_path)] == [str(converted), str(tmp_path)]
    assert not Path(constants.HF_HOME).exists()


def test_the_baseline_reads_its_own_tag_tokens(tmp_path):
    tokens = [f"[{CHINESE_TAGS[tag]}]" for tag in reversed(TAGS)]
    source = oracle.write_checkpoint(tmp_path / "source", oracle.small_config("2"), tokens)
    tts, theirs = load_pipeline(convert_checkpoint(source, tmp_path / "ours"), "cpu"), oracle.their_model(source)
    assert tts.processor.encode_text("Well <laugh> 你好[burp]") == theirs.text_tokenizer("Well [笑声] 你好[不满]")
    assert add_tag_tokens(tts.model, tts.processor) == [theirs.text_tokenizer(token)[0] for token in tokens[::-1]]


def test_dedicated_tokens_start_from_the_old_pieces(converted, tmp_path):
    tts = load_pipeline(converted, "cpu")
    pieces = tts.processor.encode_text("[laugh]")
    assert pieces == tts.processor.tokenizer.encode("[laughing]", add_special_tokens=False)
    mean = tts.model.get_input_embeddings().weight[pieces].float().mean(0)
    ids = add_tag_tokens(tts.model, tts.processor)
    tts.save_pretrained(tmp_path)
    tts = load_pipeline(tmp_path, "cpu")
    assert [tts.processor.encode_text(f"[{tag}]") for tag in TAGS] == [[token] for token in ids] and len(set(ids)) == 16
    assert torch.equal(tts.model.get_input_embeddings().weight[ids[TAGS.index("laugh")]], mean.bfloat16())


def test_a_voice_description_stays_with_the_first_sentence(converted):
    tts = load_pipeline(converted, "cpu")
    for first, second in (
        ("(A young woman, gentle voice)Hello there.", "Goodbye."),
        ("(An old man. He speaks slowly.)Hello there.", "Goodbye."),
        ("(年轻女性，温柔)你好。", "再见。"),
    ):
        assert tts.preprocess(f"{first} {second}").sentences == [first, second]
