"""VoxCPM checkpoints with random weights, and their makers' code to compare with.

That code is the `voxcpm` package, installed with `pip install --no-deps voxcpm==2.0.3`.
"""

import copy
import functools
import importlib.machinery
import importlib.util
import json
import math
import string
import sys
from pathlib import Path
from unittest import mock

import pytest
import soundfile
import torch
from safetensors.torch import save_file
from transformers import LlamaTokenizer

MARKS = [
    pytest.mark.skipif(not importlib.util.find_spec("voxcpm"), reason="needs: pip install --no-deps voxcpm==2.0.3"),
    pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated"),
]
VERSIONS = "0.5B", "1.5", "2"
CHINESE = "你好世界今天气很我们一起去公园散步请按键再打开的了是不在有这个人说话笑声呼吸，。"
_WORDS = "th the ▁the in ing ▁a ▁w or ▁wor ll he ▁t 你好 ▁你好 世界 今天 ▁今 ▁今天 天气 公园 ▁我 ▁我们"


def _rope(head_dim, original=32768):
    factors = torch.linspace(1, 40, head_dim // 2)
    lists = {"short_factor": factors.tolist(), "long_factor": (1.5 * factors).tolist()}
    return {"type": "longrope", "original_max_position_embeddings": original, **lists}


def full_config(version):
    """The released sizes, with made-up RoPE factors."""
    width, ffn, layers, residual, local, patch_size, quantizer = {
        "0.5B": (1024, 4096, 24, 6, 4, 2, 256),
        "1.5": (1024, 4096, 24, 8, 8, 4, 256),
        "2": (2048, 6144, 28, 8, 12, 4, 512),
    }[version]
    heads = {"kv_channels": 128} if version == "2" else {}
    part = {"hidden_dim": 1024, "ffn_dim": 4096, "num_heads": 16, "num_layers": local, **heads}
    lm = {
        "hidden_size": width, "intermediate_size": ffn, "num_hidden_layers": layers, "num_attention_heads": 16,
        "num_key_value_heads": 2, "vocab_size": 73448, "bos_token_id": 1, "eos_token_id": 2, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 32768, "rope_theta": 10000, "rope_scaling": _rope(128 if heads else 64),
        "use_mup": False, "scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 256, **heads,
    }  # fmt: skip
    config = {
        "architecture": "voxcpm2" if version == "2" else "voxcpm",
        "lm_config": lm,
        "encoder_config": part,
        "dit_config": part | {"cfm_config": {}},
        "patch_size": patch_size,
        "residual_lm_num_layers": residual,
        "scalar_quantization_latent_dim": quantizer,
        "max_length": 4096 if version == "0.5B" else 8192,
        "dtype": "bfloat16",
    }
    vae = {"encoder_dim": 64, "encoder_rates": [2, 3, 6, 7, 7], "decoder_dim": 2048, "decoder_rates": [7, 7, 6, 3, 2]}
    extras = {"1.5": {"audio_vae_config": vae | {"sample_rate": 44100}}, "2": {"residual_lm_no_rope": True}}
    return config | extras.get(version, {})


def small_config(version, **lm_options):
    """The same design in float32, with few and narrow layers. The VAE keeps its strides."""
    config = copy.deepcopy(full_config(version))
    heads = {"kv_channels": 16} if version == "2" else {}
    width = 48 if heads else 32
    config["lm_config"] |= {"hidden_size": width, "intermediate_size": 56, "num_hidden_layers": 2, "vocab_size": 480}
    config["lm_config"] |= {"num_attention_heads": 4, "rope_scaling": _rope(16 if heads else 8, 512), **heads}
    config["lm_config"] |= {"max_position_embeddings": 512, **lm_options}
    for name in ("encoder_config", "dit_config"):
        config[name] |= {"hidden_dim": 32, "ffn_dim": 40, "num_heads": 4, "num_layers": 2, **heads}
    config["audio_vae_config"] = config.get("audio_vae_config", {}) | {"encoder_dim": 2, "decoder_dim": 128}
    return config | {"residual_lm_num_layers": 1, "scalar_quantization_latent_dim": 8, "dtype": "float32"}


def toy_tokenizer(added_tokens=()):
    """A BPE with byte fallback, English letters, some Chinese words, and the audio markers at 101 to 104."""
    markers = [f"<|{name}|>" for name in ("audio_start", "audio_end", "audio_prompt_start", "audio_prompt_end")]
    words = _WORDS.split()
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    tokens += [*string.ascii_letters, *string.punctuation, *dict.fromkeys(CHINESE), *words]
    tokens[101:101] = markers
    splits = ((word[:cut], word[cut:]) for word in words for cut in range(1, len(word)))
    merges = [pair for pair in splits if set(pair) <= set(tokens)]
    tokenizer = LlamaTokenizer({token: index for index, token in enumerate(tokens)}, merges, legacy=True)
    tokenizer.add_tokens([*markers, *added_tokens], special_tokens=True)
    return tokenizer


def _read(path, sr=None, mono=True):
    samples, rate = soundfile.read(path, dtype="float32")
    assert sr in (None, rate), "The oracle reads audio only at the codec's rate."
    return samples, rate


def _read_tensor(path):
    samples, rate = _read(path)
    return torch.from_numpy(samples)[None], rate


@functools.cache
def _modules():
    """The makers' two model files. They get stand-ins for audio libraries, and for TorchScript, which is gone."""
    displaced = {name: sys.modules.pop(name) for name in ("torchaudio", "librosa") if name in sys.modules}
    for name, load in (("torchaudio", _read_tensor), ("librosa", _read)):
        sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
        sys.modules[name].load = load
    try:
        with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
            modules = {name: importlib.import_module(f"voxcpm.model.{name}") for name in ("voxcpm", "voxcpm2")}
    finally:
        del sys.modules["torchaudio"], sys.modules["librosa"]
        sys.modules.update(displaced)
    for module in modules.values():
        module.tqdm = iter
    return modules


def _classes(config):
    module = _modules()[config.get("architecture", "voxcpm")]
    is_v2 = config.get("architecture") == "voxcpm2"
    return (module, module.VoxCPM2Model, module.AudioVAEV2) if is_v2 else (module, module.VoxCPMModel, module.AudioVAE)


def their_shapes(config, lora=None):
    """The names and shapes of the makers' model and of their VAE, from the meta device."""
    module, model_class, vae_class = _classes(config)
    parsed = module.VoxCPMConfig.model_validate(config | {"max_length": 1})
    with torch.device("meta"):
        vae = vae_class(parsed.audio_vae_config) if parsed.audio_vae_config else vae_class()
        model = model_class(parsed, toy_tokenizer(), vae, lora and module.LoRAConfig(**lora), device="cpu")
    del model.audio_vae
    return [{name: tuple(tensor.shape) for name, tensor in part.state_dict().items()} for part in (model, vae)]


def random_weights(shapes, dtype=torch.float32, seed=0):
    """Stretches of one pool of noise, which is cheap. No value is left at 0 or 1, where it would hide a mistake."""
    generator = torch.Generator().manual_seed(seed)
    pool = torch.randn(1_000_003, generator=generator)

    def make(name, shape):
        if name.endswith("sr_bin_boundaries"):
            return torch.tensor([20_000, 30_000, 40_000], dtype=torch.int32)
        if name.endswith(("norm.weight", "alpha", "scale_embed.weight")):
            mean, std = 1.0, 0.2
        elif name.endswith("weight_g"):
            mean, std = 0.6, 0.1
        elif name.endswith(("embed_tokens.weight", "special_token")):
            mean, std = 0.0, 0.5
        else:
            mean, std = 0.0, (shape[1] ** -0.5 if len(shape) == 2 else 0.1)
        size = math.prod(shape)
        start = int(torch.randint(len(pool) - min(size, len(pool) // 2), (), generator=generator))
        values = (mean + std * pool[start : start + size]).to(dtype)
        return values.repeat(math.ceil(size / len(values)))[:size].view(shape)

    return {name: make(name, shape) for name, shape in shapes.items()}


def write_checkpoint(folder, config, added_tokens=(), seed=0):
    """A checkpoint in the makers' format, from `small_config` or `full_config`, in the dtype that the config names."""
    folder = Path(folder)
    toy_tokenizer(added_tokens).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    model, vae = their_shapes(config)
    save_file(random_weights(model, getattr(torch, config["dtype"]), seed), folder / "model.safetensors")
    save_file(random_weights(vae, seed=seed + 1), folder / "audiovae.safetensors")
    return folder


def write_lora(folder, base, **options):
    """The files of a LoRA on the checkpoint in `base`. `options` are those of the makers' `LoRAConfig`."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    shapes, _ = their_shapes(json.loads(Path(base, "config.json").read_text()), options)
    weights = random_weights({name: shape for name, shape in shapes.items() if ".lora_" in name})
    save_file({name: 0.3 * weight for name, weight in weights.items()}, folder / "lora_weights.safetensors")
    (folder / "lora_config.json").write_text(json.dumps({"base_model": str(base), "lora_config": options}))
    return folder


def their_model(folder, lora=None, dtype=None, device="cpu"):
    """The makers' model, loaded by their code. `dtype` replaces the config's: casting afterwards is too late."""
    config = json.loads(Path(folder, "config.json").read_text())
    module, model_class, _ = _classes(config)
    options = lora and module.LoRAConfig(**json.loads(Path(lora, "lora_config.json").read_text())["lora_config"])
    parsed = module.VoxCPMConfig.model_validate(config | ({"dtype": dtype} if dtype else {}))
    with mock.patch.object(module.VoxCPMConfig, "model_validate_json", return_value=parsed):
        model = model_class.from_local(str(folder), optimize=False, device=device, lora_config=options)
    if lora:
        assert not model.load_lora_weights(str(lora))[1]
    return model


def their_speech(model, text, seed, prompt_cache=None, **options):
    """Audio, `(patches, patch_size, 64)` latents and stop logits, from the noise that our `seed` draws.

    `options` are theirs: `min_len=n, max_len=n` gives n patches.
    """
    generator, randn, stop_logits = torch.Generator().manual_seed(seed), torch.randn, []

    def noise(shape, **where):
        return randn(shape[:0:-1], generator=generator).T[None].to(**where)

    hook = model.stop_head.register_forward_hook(lambda _, __, output: stop_logits.append(output[0]))
    with hook, mock.patch.object(torch, "randn", noise):
        audio, _, latents = model.generate_with_prompt_cache(text, prompt_cache, **options)
    return audio[0], latents[-len(stop_logits) :], torch.stack(stop_logits)


@torch.no_grad()
def their_losses(model, text, latents, draws):
    """The diffusion and stop losses of one row, with our `draws`. The row is text, 101, patches, 102."""
    before = [*model.text_tokenizer(text), 101]
    tokens = torch.tensor([[*before, *[0] * len(latents), 102]])

    def placed(values):
        return torch.cat([values.new_ones(len(before), *values.shape[1:]), values, torch.ones_like(values[:1])])

    is_audio = 1 - placed(torch.zeros(len(latents)))[None]
    features = placed(latents)[None] * is_audio[..., None, None]
    labels = torch.zeros_like(tokens)
    labels[0, -2] = 1
    times = placed(draws["timesteps"][:, 0])
    with (
        mock.patch.object(torch, "rand", return_value=placed(draws["conditioned"][:, 0].float())),
        mock.patch.object(torch, "randn_like", return_value=placed(draws["noise"][:, 0]).mT),
        mock.patch.object(model.feat_decoder, "sample_r_t", return_value=(times, times)),
    ):
        output = model(tokens, 1 - is_audio, features, is_audio, is_audio, None, labels)
    return output["loss/diff"], output["loss/stop"]
