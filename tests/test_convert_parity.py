"""Imported checkpoints against their makers' code, on the same weights in float32."""

import copy
import functools
import os
from dataclasses import dataclass
from typing import Any

import oracle
import pytest
import soundfile
import torch
from huggingface_hub import snapshot_download

from ditar_hf import load_pipeline
from ditar_hf.convert import convert_checkpoint
from ditar_hf.convert.networks import network_shapes
from ditar_hf.convert.settings import Settings
from ditar_hf.convert.vae import vae_shapes
from ditar_hf.model.codecs import audio_vae
from ditar_hf.model.losses import draw_noise
from ditar_hf.model.networks import DiTARNetworks

pytestmark = oracle.MARKS

TOLERANCE = 1e-4
TEXTS = "Hello the world, I am sitting.", "你好世界，今天天气很好。", "请按 START 键， 今天 我们再打开 the 公园 龘"
PROMPT_TEXT = "the 你好"


@dataclass
class Pair:
    theirs: Any
    ours: Any
    wav: str


def load_pair(source, folder, lora=None):
    ours = load_pipeline(convert_checkpoint(lora or source, folder / "ours", dtype="float32"), "cpu", "float32")
    rate = ours.model.codec.input_sampling_rate
    samples = 0.3 * torch.randn(int(0.61 * rate), generator=torch.Generator().manual_seed(0))
    soundfile.write(wav := str(folder / "prompt.wav"), samples.numpy(), rate, "FLOAT")
    return Pair(oracle.their_model(source, lora, "float32"), ours, wav)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    @functools.cache
    def pair(version):
        folder = tmp_path_factory.mktemp("pair")
        return load_pair(oracle.write_checkpoint(folder / "theirs", oracle.small_config(version)), folder)

    return pair


def error(ours, theirs):
    """The largest difference, relative to the largest value."""
    assert ours.shape == theirs.shape
    return float((ours - theirs).abs().max() / theirs.abs().max())


def speech_errors(pair, mode="plain", patches=5):
    voice = cache = None
    if mode == "continued":
        voice = pair.ours.voices.load(pair.wav, PROMPT_TEXT)
        cache = pair.theirs.build_prompt_cache(PROMPT_TEXT, pair.wav)
    elif mode == "reference":
        voice, cache = (
            pair.ours.voices.load(pair.wav, None),
            pair.theirs.build_prompt_cache(reference_wav_path=pair.wav),
        )
    inputs = pair.ours.processor(TEXTS[2], voice, normalize=False)
    ours = pair.ours.model.generate(**inputs, seed=3, min_patches=patches, max_patches=patches)
    theirs = oracle.their_speech(pair.theirs, TEXTS[2], 3, cache, min_len=patches, max_len=patches)
    names = "audio", "latents", "stop_logits"
    return {name: error(ours[name][0], wanted) for name, wanted in zip(names, theirs, strict=True)}


@torch.no_grad()
def loss_errors(pair):
    model = pair.ours.model
    latents = torch.randn(6, model.config.patch_size, 64)
    draws = draw_noise(model.config, model.scheduler, 6, 6)
    draws["conditioned"][:3, 0] = torch.tensor([True, False, True])
    ours = model(**pair.ours.processor(TEXTS[2], latents=[latents], normalize=False), draws=draws)
    diffusion, stop = oracle.their_losses(pair.theirs, TEXTS[2], latents, draws)
    wanted = {"diffusion": diffusion, "stop": stop}
    return {name: error(ours.losses[name], loss) for name, loss in wanted.items()} | {
        "loss": error(ours.loss, diffusion + stop)
    }


def assert_close(errors):
    print(" ".join(f"{name} {value:.1e}" for name, value in errors.items()))
    assert all(value < TOLERANCE for value in errors.values()), errors


def assert_same_ids(pair):
    for text in TEXTS:
        assert pair.ours.processor.encode_text(text, normalize=False) == pair.theirs.text_tokenizer(text)


@pytest.mark.parametrize("version", oracle.VERSIONS)
def test_token_ids(pairs, version):
    assert_same_ids(pair := pairs(version))
    unsplit = pair.ours.processor.tokenizer.encode(TEXTS[1], add_special_tokens=False)
    assert len(unsplit) < len(pair.theirs.text_tokenizer(TEXTS[1]))


@pytest.mark.parametrize(
    ("version", "mode"),
    [*((version, mode) for version in oracle.VERSIONS for mode in ("plain", "continued")), ("2", "reference")],
)
def test_speech(pairs, version, mode):
    assert_close(speech_errors(pairs(version), mode))


@pytest.mark.parametrize("version", oracle.VERSIONS)
def test_training_loss(pairs, version):
    assert_close(loss_errors(pairs(version)))


@pytest.mark.parametrize("version", oracle.VERSIONS)
def test_both_stop_at_the_same_patch(pairs, version):
    pair = pairs(version)
    ours = pair.ours.model.generate(**pair.ours.processor(["好"] * 2, normalize=False), seed=[1, 2], decode=False)
    theirs = [oracle.their_speech(pair.theirs, "好", seed)[1] for seed in (1, 2)]
    assert list(map(len, ours.latents)) == list(map(len, theirs))


@pytest.mark.parametrize("version", oracle.VERSIONS)
@torch.no_grad()
def test_codec_in_chunks_and_tiles(pairs, version, monkeypatch):
    monkeypatch.setattr(audio_vae, "_TILE_VALUES", 5000)
    codec, vae = pairs(version).ours.model.codec, pairs(version).theirs.audio_vae
    waveform, latents, state = torch.randn(2, 34 * codec.input_hop_length - 7), torch.randn(2, 9, 64), {}
    audio = torch.cat([codec.decode(chunk, state) for chunk in latents.split([1, 3, 5], dim=1)], dim=1)
    assert_close(
        {
            "encoder": error(codec.encode(waveform), vae.encode(waveform, codec.input_sampling_rate).mT),
            "decoder": error(audio, vae.decode(latents.mT)[:, 0]),
        }
    )


@pytest.mark.parametrize("version", ["0.5B", "2"])
def test_mup_long_rope_and_lora(version, tmp_path):
    config = oracle.small_config(version, use_mup=True, scale_emb=3, max_position_embeddings=2048)
    base = oracle.write_checkpoint(tmp_path / "base", config)
    targets = {"enable_lm": True, "enable_dit": True, "enable_proj": True}
    lora = oracle.write_lora(
        tmp_path / "lora", base, r=3, alpha=5, target_modules_dit=["q_proj", "down_proj", "linear_2"], **targets
    )
    pair = load_pair(base, tmp_path, lora)
    assert_close(speech_errors(pair, "continued") | loss_errors(pair))


def _swap_snakes(model, _):
    weights, unit = model.codec.weights, "decoder.1.units.2"
    weights[f"{unit}.first_snake.alpha"] = weights[f"{unit}.second_snake.alpha"]


BREAKAGES = {
    "RoPE factors": lambda model, _: setattr(model.networks.dit.stack, "rope_factors", None),
    "guidance rescaling": lambda model, _: setattr(model.config, "rescale_guidance", False),
    "idle step": lambda model, _: model.config.scheduler_config.update(idle_share=0),
    "quantiser levels": lambda model, _: setattr(model.networks.lm_quantizer, "scale", 8),
    "decoder context": lambda model, _: setattr(model.generation_config, "prompt_context_patches", 1),
    "odd-stride padding": lambda model, _: model.codec.config.update(encoder_padding=[2, 5, 8, 8]),
    "one Snake": _swap_snakes,
    "prompt separator": lambda _, processor: setattr(processor, "prompt_separator", " "),
    "Chinese splitting": lambda _, processor: setattr(processor, "split_chinese", False),
}


@pytest.mark.parametrize("detail", BREAKAGES)
def test_a_broken_detail_is_caught(pairs, detail):
    pair = copy.copy(pairs("0.5B"))
    pair.ours = load_pipeline(pair.ours.model.name_or_path, "cpu", "float32")
    BREAKAGES[detail](pair.ours.model, pair.ours.processor)
    assert max(speech_errors(pair, "continued", patches=2).values()) > 10 * TOLERANCE


@pytest.mark.parametrize("version", oracle.VERSIONS)
def test_every_tensor_is_consumed_at_full_size(version):
    settings = Settings.parse(config := oracle.full_config(version))
    with torch.device("meta"):
        networks = DiTARNetworks(settings.config)
    assert [network_shapes(networks), vae_shapes(settings)] == oracle.their_shapes(config)


@pytest.mark.skipif(not os.environ.get("DITAR_RELEASED"), reason="set DITAR_RELEASED to a VoxCPM folder or hub id")
def test_released_weights(tmp_path):
    """One patch only: over more, a single value that the quantiser rounds the other way sends the two apart."""
    name = os.environ["DITAR_RELEASED"]
    pair = load_pair(name if os.path.isdir(name) else snapshot_download(name), tmp_path)  # noqa: PTH112
    assert_same_ids(pair)
    assert_close(speech_errors(pair, patches=1))
    assert_close(speech_errors(pair, "continued", patches=1) | loss_errors(pair))
    out = pair.ours("The ferry leaves before sunrise.", seed=0)
    assert 1 < len(out["audio"]) / out["sampling_rate"] < 6
