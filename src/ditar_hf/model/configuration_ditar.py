"""The configuration of a DiTAR model."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig

FORMAT_VERSION = 1

# With `trust_remote_code=True`, this file lets `pipeline` load a checkpoint before anything has imported the package.
# It subclasses because transformers would copy our source into later saves if the class were only re-exported.
_SHIM_NAME = "configuration_ditar"
_SHIM = "import ditar_hf\n\n\nclass DiTARConfig(ditar_hf.DiTARConfig):\n    pass\n"


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    """The keys of each `*_config` that describes a stack of Llama blocks.

    `rope_theta=None` turns rotation off, and `rope_factors` divide its frequencies one by one. `dropout` acts on
    attention weights and inside the MLP.
    """

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    rms_norm_eps: float = 1e-5
    dropout: float = 0.0
    rope_theta: float | None = 10_000.0
    rope_factors: list[float] | None = None

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(f"hidden_size {self.hidden_size} is no multiple of {self.num_attention_heads} heads.")


def stack(layers: int, width: int, heads: int, ffn: int) -> dict[str, Any]:
    return {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads, "intermediate_size": ffn}


class DiTARConfig(PreTrainedConfig):
    """DiTAR (arXiv 2502.03930), with the options that the open checkpoints of its family need.

    Args:
        patch_size: Latent frames in a patch.
        audio_start_token_id: The token whose LM state generates the first patch.
        encoder_config: The patch aggregator's stack (see `StackConfig`), or `None` for one linear layer.
        lm_config: The causal LM's stack.
        dit_config: The LocDiT's stack.
        residual_lm_config: A second causal stack that reads the LM's state and the patch embedding.
        residual_fusion: How it combines the two: `"add"` or `"concat"`.
        dit_prefix: Whether LM states and time enter the LocDiT as one token (`"sum"`) or one each (`"separate"`).
        lm_quantizer_dim: The width of a scalar quantiser on the LM's state at audio positions.
        stop_quantizer_dim: The width of the stop head's scalar-quantised bottleneck. `None` gives a SiLU layer.
        quantizer_scale: A quantised value is a multiple of `1 / quantizer_scale` in [-1, 1].
        audio_position_stride: If set, rotary positions restart with the audio and advance by this much a patch, and
            each text token is as wide as it usually lasts, so that a patch sits near the token that it speaks.
        scheduler_config: `_class_name` and the arguments of the scheduler.
        codec_config: `codec_type` and the options of the codec. `None` gives a model that can only make latents.
        rescale_guidance: Project the conditional velocity on the unconditional one before guiding (CFG-Zero*).
        token_sources: The ids from which each added token's embedding started, for adapters to add it alike.
        condition_dropout: How often training hides the LM's state from the LocDiT.
        history_noise: Training adds noise to past patches, with a strength drawn from U(0, `history_noise`).
        diffusion_samples: Noise draws for each patch in a training step.
        regression_loss_weight: A training aid, in which the LM's state predicts its patch directly.
        token_loss_weight: A training aid, in which the LM's state predicts the token that each frame speaks.
        alignment_loss_weight: A training aid, in which each `[layer, head, lookahead]` of `alignment_heads` attends
            `lookahead` tokens past the one being spoken. Like the token loss, it needs rows with `token_ends`.
    """

    model_type = "ditar"

    format_version: int = FORMAT_VERSION
    vocab_size: int = 128
    audio_start_token_id: int = 1
    latent_dim: int = 64
    patch_size: int = 4
    encoder_config: dict[str, Any] | None = field(default_factory=lambda: stack(4, 512, 8, 2048))
    lm_config: dict[str, Any] = field(default_factory=lambda: stack(24, 512, 8, 1024))
    dit_config: dict[str, Any] = field(default_factory=lambda: stack(4, 512, 8, 2048))
    residual_lm_config: dict[str, Any] | None = None
    residual_fusion: str = "add"
    dit_prefix: str = "sum"
    lm_quantizer_dim: int | None = None
    stop_quantizer_dim: int | None = 64
    quantizer_scale: int = 9
    audio_position_stride: float | None = None
    scheduler_config: dict[str, Any] = field(default_factory=lambda: {"_class_name": "DiTARScheduler"})
    codec_config: dict[str, Any] | None = None
    rescale_guidance: bool = False
    token_sources: dict[str, list[int]] = field(default_factory=dict)
    initializer_range: float = 0.02

    condition_dropout: float = 0.1
    history_noise: float = 0.0
    diffusion_samples: int = 1
    stop_loss_weight: float = 0.2
    stop_positive_weight: float = 3.0
    stop_label_smoothing: float = 0.01
    regression_loss_weight: float = 0.0
    token_loss_weight: float = 0.0
    alignment_loss_weight: float = 0.0
    alignment_heads: list[list[int]] = field(default_factory=list)

    def __post_init__(self, **kwargs: Any) -> None:
        if "architecture" in kwargs or "rope_scaling" in self.lm_config:
            raise ValueError("This is a VoxCPM checkpoint. Import it first, with: ditar convert SOURCE DESTINATION")
        super().__post_init__(**kwargs)
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This checkpoint has format {self.format_version}, and this ditar_hf reads up to {FORMAT_VERSION}. "
                "Upgrade the package."
            )
        for name, choices in (("residual_fusion", ("add", "concat")), ("dit_prefix", ("sum", "separate"))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}, but must be one of {choices}.")
        width = self.lm_config["hidden_size"]
        if self.residual_lm_config and (other := self.residual_lm_config["hidden_size"]) != width:
            raise ValueError(f"The residual LM is {other} wide, but must be as wide as the LM, {width}.")

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        self.auto_map = {"AutoConfig": f"{_SHIM_NAME}.DiTARConfig"}
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        Path(save_directory, f"{_SHIM_NAME}.py").write_text(_SHIM, encoding="utf-8")
        super().save_pretrained(save_directory, *args, **kwargs)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoConfig") -> None:
        """Does nothing: loading through the shim calls it, which would make saves copy source files."""
