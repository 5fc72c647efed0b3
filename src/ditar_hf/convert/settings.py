"""VoxCPM's `config.json`, said in our terms."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from ..model.configuration_ditar import DiTARConfig, stack
from ..model.stepping import check_range

AUDIO_START_TOKEN_ID = 101
REFERENCE_TOKEN_IDS = 103, 104

_VAE = {"encoder_dim": 128, "encoder_rates": [2, 5, 8, 8], "latent_dim": 64, "sample_rate": 16_000}
# What each architecture assumes for a key that is left out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "voxcpm": {
        "patch_size": 2,
        "residual_lm_num_layers": 6,
        "scalar_quantization_latent_dim": 256,
        "max_length": 4096,
        "audio_vae_config": _VAE | {"decoder_dim": 1536, "decoder_rates": [8, 8, 5, 2]},
    },
    "voxcpm2": {
        "patch_size": 4,
        "residual_lm_num_layers": 8,
        "scalar_quantization_latent_dim": 512,
        "max_length": 8192,
        "audio_vae_config": _VAE
        | {
            "decoder_dim": 2048,
            "decoder_rates": [8, 6, 5, 2, 2, 2],
            "out_sample_rate": 48_000,
            "sr_bin_boundaries": [20_000, 30_000, 40_000],
        },
    },
}
# Switches that no released checkpoint uses, and the values that we can run.
_SUPPORTED = {
    "dit_mean_mode": (False,),
    "depthwise": (True,),
    "use_noise_block": (False,),
    "cond_type": ("scale_bias", "scale_bias_init"),
    "cond_out_layer": (False,),
}


def is_voxcpm(config: dict[str, Any]) -> bool:
    return config.get("model_type") != DiTARConfig.model_type and ("architecture" in config or "lm_config" in config)


@dataclass(frozen=True)
class Settings:
    """A checked VoxCPM configuration.

    Attributes:
        vae: Its `audio_vae_config`, with defaults filled in.
        embedding_scale, depth_scale: muP's factors, which go into the weights. `depth_scale` is `None` without muP.
        rope_amplitude: LongRoPE's factor on queries and keys, which goes into them too.
    """

    is_v2: bool
    config: DiTARConfig
    vae: dict[str, Any]
    max_length: int
    embedding_scale: float
    depth_scale: float | None
    rope_amplitude: float

    @classmethod
    def parse(cls, source: dict[str, Any]) -> Self:
        architecture = str(source.get("architecture", "voxcpm") if is_voxcpm(source) else source.get("model_type"))
        if architecture.lower() not in _DEFAULTS:
            raise ValueError(f"The architecture is {architecture!r}, but only {' and '.join(_DEFAULTS)} are imported.")
        try:
            return cls._parse(source, architecture.lower())
        except KeyError as error:
            raise ValueError(f"config.json lacks {error}. Use the file that came with the weights.") from error
        except (TypeError, AttributeError, ArithmeticError) as error:
            raise ValueError(f"config.json has a value of the wrong kind: {error}.") from error

    @classmethod
    def _parse(cls, source: dict[str, Any], architecture: str) -> Self:
        defaults, is_v2 = _DEFAULTS[architecture], architecture == "voxcpm2"
        source = defaults | source
        lm, vae = source["lm_config"], defaults["audio_vae_config"] | (source["audio_vae_config"] or {})
        for section in (source, source["dit_config"], vae):
            for name, values in _SUPPORTED.items():
                if section.get(name, values[0]) not in values:
                    raise ValueError(f"config.json sets {name} to {section[name]!r}, but only {values[0]!r} is run.")
        for name in ("patch_size", "max_length"):  # No tensor's shape would show that these are wrong.
            check_range(f"{name} in config.json", source[name], 1, 2**20, Integral)
        uses_mup, original = lm.get("use_mup", True), lm["rope_scaling"]["original_max_position_embeddings"]
        return cls(
            is_v2,
            _model_config(source, is_v2),
            vae,
            source["max_length"],
            lm["scale_emb"] if uses_mup else 1.0,
            lm["scale_depth"] if uses_mup else None,
            math.sqrt(math.log(lm["max_position_embeddings"], original)),
        )


def _model_config(source: dict[str, Any], is_v2: bool) -> DiTARConfig:
    lm = source["lm_config"]
    rotates = not lm.get("no_rope")
    sizes = lm["hidden_size"], lm["num_attention_heads"], lm["intermediate_size"]
    residual_rotates = not source.get("residual_lm_no_rope") if is_v2 else rotates

    def stack_of(layers: int, width: int, heads: int, ffn: int, head_dim: int | None, rotates: bool) -> dict[str, Any]:
        head_dim = head_dim or width // heads
        shared = {"num_key_value_heads": lm["num_key_value_heads"], "rms_norm_eps": lm["rms_norm_eps"]}
        rope = _rope(lm, head_dim) if rotates else {"rope_theta": None}
        return stack(layers, width, heads, ffn) | shared | {"head_dim": head_dim} | rope

    def local_stack(part: dict[str, Any]) -> dict[str, Any]:
        numbers = part["num_layers"], part["hidden_dim"], part["num_heads"], part["ffn_dim"]
        return stack_of(*numbers, part.get("kv_channels"), rotates)

    options = {
        "vocab_size": lm["vocab_size"],
        "audio_start_token_id": AUDIO_START_TOKEN_ID,
        "latent_dim": source.get("feat_dim", 64),
        "patch_size": source["patch_size"],
        "encoder_config": local_stack(source["encoder_config"]),
        "lm_config": stack_of(lm["num_hidden_layers"], *sizes, lm.get("kv_channels"), rotates),
        "residual_lm_config": stack_of(
            source["residual_lm_num_layers"], *sizes, lm.get("kv_channels"), residual_rotates
        ),
        "dit_config": local_stack(source["dit_config"]),
        "residual_fusion": "concat" if is_v2 else "add",
        "dit_prefix": "separate" if is_v2 else "sum",
        "lm_quantizer_dim": source["scalar_quantization_latent_dim"],
        "quantizer_scale": source.get("scalar_quantization_scale", 9),
        "stop_quantizer_dim": None,
        "scheduler_config": {"_class_name": "DiTARFlowScheduler"},
        "rescale_guidance": True,
        "condition_dropout": source["dit_config"]["cfm_config"].get("training_cfg_rate", 0.1),
        "stop_loss_weight": 1.0,
        "stop_positive_weight": 1.0,
        "stop_label_smoothing": 0.0,
    }
    return DiTARConfig(**options)


def _rope(lm: dict[str, Any], head_dim: int) -> dict[str, Any]:
    """LongRoPE's factors follow from the configured maximum, not from the length of the input."""
    scaling = lm["rope_scaling"]
    is_long = lm["max_position_embeddings"] > scaling["original_max_position_embeddings"]
    factors = scaling["long_factor" if is_long else "short_factor"]
    if 2 * len(factors) != head_dim:
        raise ValueError(f"config.json has {len(factors)} RoPE factors, but heads of {head_dim} need {head_dim // 2}.")
    return {"rope_theta": float(lm["rope_theta"]), "rope_factors": factors}
