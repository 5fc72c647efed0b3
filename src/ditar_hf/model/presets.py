"""Model sizes to pretrain."""

from typing import Any

from .configuration_ditar import DiTARConfig, stack


def _ditar(local: dict[str, Any], lm: dict[str, Any], patch_size: int = 4) -> dict[str, Any]:
    return {"encoder_config": local, "dit_config": local, "lm_config": lm, "patch_size": patch_size}


PRESETS: dict[str, dict[str, Any]] = {
    "nano": {
        "patch_size": 2,
        "encoder_config": None,
        "lm_config": stack(6, 256, 4, 640),
        "dit_config": stack(3, 256, 4, 640),
        "audio_position_stride": 2.4,
        "history_noise": 0.8,
        "regression_loss_weight": 1.0,
        "token_loss_weight": 0.1,
        "alignment_loss_weight": 0.1,
        "alignment_heads": [[2, 0, 0], [2, 1, 0], [3, 0, 2], [3, 1, 2]],
    },
    "0.1b": _ditar(stack(4, 512, 8, 2048), stack(24, 512, 8, 1024)),
    "0.4b": _ditar(stack(4, 1024, 16, 4096), stack(24, 1024, 16, 4096)),
    "0.6b": _ditar(stack(6, 1024, 16, 4096), stack(36, 1024, 16, 4096)),
    "1b": _ditar(stack(8, 1024, 16, 4096), stack(24, 1536, 24, 6144)),
    # The challenge winner gives its size and patch, but not its layers: these are our choice.
    "1.5b": _ditar(stack(8, 1024, 16, 4096), stack(32, 1536, 24, 6144), patch_size=10),
}


def preset(name: str, **overrides: Any) -> DiTARConfig:
    if name.lower() not in PRESETS:
        raise ValueError(f"There is no preset {name!r}. Choose one of {', '.join(PRESETS)}.")
    return DiTARConfig(**PRESETS[name.lower()] | overrides)
