"""`DiTARForSpeechGeneration`: the networks with their loss, codec and files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import GenerationConfig, PreTrainedModel, initialization
from transformers.utils import GENERATION_CONFIG_NAME, ModelOutput

from . import losses
from .adapters import ADAPTER_CONFIG_NAME, load_merged
from .codecs import load_codec
from .codecs.base import CODEC_WEIGHTS_NAME, Codec
from .codecs.vocoder import VOCODER_WEIGHTS_NAME, Vocoder
from .configuration_ditar import DiTARConfig
from .files import find_file
from .generation_ditar import DiTARGenerationMixin, Engine
from .hub import push_checkpoint
from .networks import DiTARNetworks, PatchEncoder
from .processing_ditar import DiTARProcessor
from .scheduling import build_scheduler


@dataclass
class DiTAROutput(ModelOutput):
    """`losses` has the unweighted terms of `loss`. `stop_logits` is `(batch, length, 2)`."""

    loss: torch.Tensor | None = None
    losses: dict[str, torch.Tensor] | None = None
    stop_logits: torch.Tensor | None = None
    last_hidden_state: torch.Tensor | None = None


class DiTARForSpeechGeneration(DiTARGenerationMixin, PreTrainedModel):  # type: ignore[misc]
    """A causal LM over text and patches of latents, and a small diffusion transformer that makes each patch.

    Attributes:
        codec: Frozen, and no submodule: optimisers, casts and checkpoints of the weights leave it alone.
        vocoder: If set, it makes the audio in place of the codec. It knows one voice, so training removes it.
        precision: The arithmetic of generation: `"auto"`, `"float32"`, `"float16"`, `"bfloat16"` or `"int8"`.
    """

    config: DiTARConfig
    config_class = DiTARConfig
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True
    _supports_sdpa = True
    _no_split_modules = ["LlamaDecoderLayer"]  # noqa: RUF012

    def __init__(self, config: DiTARConfig) -> None:
        super().__init__(config)
        self.networks = DiTARNetworks(config)
        width = config.lm_config["hidden_size"]
        if config.regression_loss_weight:
            self.patch_head = nn.Linear(width, config.patch_size * config.latent_dim)
        if config.token_loss_weight:
            self.token_head = nn.Linear(width, config.patch_size * width)
        self.scheduler = build_scheduler(config.scheduler_config)
        self.generation_config = GenerationConfig()
        self.codec = self.vocoder = None
        self.precision = "auto"
        self._engine = Engine()
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, PatchEncoder):
            initialization.normal_(module.token, std=self.config.initializer_range)
        elif isinstance(module, DiTARNetworks) and module.stride:
            initialization.ones_(module.token_widths)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=0.3)  # About as large as a patch's embedding.
        else:
            super()._init_weights(module)

    def get_input_embeddings(self) -> nn.Module:
        return self.networks.embed_tokens

    def set_input_embeddings(self, value: Any) -> None:
        self.networks.embed_tokens = value

    @torch.no_grad()
    def grow_vocabulary(self, sources: Mapping[int, Sequence[int]]) -> None:
        """Make room for new token ids, and start each from the mean of the ids that `sources` gives it."""

        def grown(table: torch.Tensor) -> torch.Tensor:
            rows = torch.cat([table, table.new_zeros(self.config.vocab_size - len(table), *table.shape[1:])])
            for token_id, pieces in sources.items():
                rows[token_id] = table[list(pieces)].float().mean(0)
            return rows

        if not sources:
            return
        self.config.token_sources |= {str(token_id): list(pieces) for token_id, pieces in sources.items()}
        self.config.vocab_size = max([self.config.vocab_size, *(token_id + 1 for token_id in sources)])
        self.networks.embed_tokens = nn.Embedding.from_pretrained(
            grown(self.networks.embed_tokens.weight), freeze=False
        )
        if self.networks.stride:
            self.networks.token_widths = nn.Buffer(grown(self.networks.token_widths))

    def set_codec(self, codec: Codec) -> None:
        if codec.latent_dim != self.config.latent_dim:
            raise ValueError(f"The codec's latents are {codec.latent_dim} wide, the model's {self.config.latent_dim}.")
        self.codec, self.vocoder, self.config.codec_config = codec, None, codec.config

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        audio_mask: torch.Tensor | None = None,
        patches: torch.Tensor | None = None,
        text_lengths: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        frame_tokens: torch.Tensor | None = None,
        draws: dict[str, torch.Tensor] | None = None,
        num_items_in_batch: torch.Tensor | int | None = None,
    ) -> DiTAROutput:
        """The first five arguments are the processor's. Padding is on the right, so `attention_mask` is not read.

        Args:
            audio_mask: `(batch, length)`, true where the input is the next of `patches`.
            patches: `(num_patches, patch_size, latent_dim)`, row after row.
            labels: `(batch, length)`. A position that predicts a patch has 1 if that is the last and 0 if not. All
                others have -100.
            frame_tokens: `(num_patches, patch_size)`, the column of the token that each frame speaks, or -1.
            draws: The result of `losses.draw_noise`. By default it comes from the global generator.
            num_items_in_batch: What to divide the loss by, if not this batch's number of target patches.
        """
        config, networks = self.config, self.networks
        audio_mask = torch.zeros_like(input_ids, dtype=torch.bool) if audio_mask is None else audio_mask
        if patches is None:
            patches = torch.zeros(0, config.patch_size, config.latent_dim, device=input_ids.device)
        history = patches = patches.float()
        if labels is not None:
            targets = losses.Targets.find(labels, audio_mask)
            if draws is None:
                draws = losses.draw_noise(config, self.scheduler, len(patches), len(targets.rows))
            draws = {name: draw.to(patches.device) for name, draw in draws.items()}
            history = patches + draws.pop("history_noise") if self.training else patches
        history = history.to(self.dtype)
        positions = networks.positions(input_ids)
        block_inputs: list[torch.Tensor] | None = [] if config.alignment_loss_weight else None
        embeds = networks.embed(input_ids, audio_mask, history)
        state, residual = networks.read(embeds, audio_mask, positions, block_inputs)
        stop_logits = networks.stop_head(state)
        if labels is None or draws is None:
            return DiTAROutput(stop_logits=stop_logits, last_hidden_state=state)

        if torch.is_grad_enabled():
            self.vocoder = None
        source, wanted = targets.of(state), patches[targets.patches]
        condition = networks.condition(source, None if residual is None else targets.of(residual))
        previous = history[targets.patches - 1] * targets.of(audio_mask)[:, None, None]
        noise = draws["noise"], draws["timesteps"], draws["conditioned"]
        terms = {
            "diffusion": losses.diffusion_loss(networks.dit, self.scheduler, condition, previous, wanted, *noise),
            "stop": losses.stop_loss(
                targets.of(stop_logits), targets.of(labels), config.stop_positive_weight, config.stop_label_smoothing
            ),
        }
        if frame_tokens is None:
            frame_tokens = input_ids.new_full(patches.shape[:2], -1)
        spoken = frame_tokens[targets.patches]
        if config.regression_loss_weight:
            terms["regression"] = losses.squared_error(self.patch_head(source), wanted)
        if config.token_loss_weight:  # Scored against the embeddings, so that the head fits any vocabulary.
            vocabulary = networks.embed_tokens(torch.arange(config.vocab_size, device=input_ids.device))
            logits = self.token_head(source).unflatten(1, (config.patch_size, -1)) @ vocabulary.T
            terms["token"] = losses.token_loss(logits, input_ids, targets, spoken)
        if block_inputs:
            heads = config.alignment_heads
            terms["alignment"] = losses.alignment_loss(networks.lm, heads, block_inputs, positions, targets, spoken)
        count = len(wanted) if num_items_in_batch is None else num_items_in_batch
        loss: Any = sum(getattr(config, f"{name}_loss_weight", 1.0) * term for name, term in terms.items()) / count
        return DiTAROutput(
            loss, {name: term.detach() / len(wanted) for name, term in terms.items()}, stop_logits, state
        )

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        source = pretrained_model_name_or_path
        if adapter_file := find_file(source, ADAPTER_CONFIG_NAME, kwargs, required=False):
            loaded = load_merged(cls, source, adapter_file, kwargs)
        else:
            loaded = super().from_pretrained(source, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        if model.config.codec_config:
            model.set_codec(load_codec(source, model.config, **kwargs))
        if file := find_file(source, GENERATION_CONFIG_NAME, kwargs, required=False):
            model.generation_config = GenerationConfig.from_pretrained(file.parent)
        if getattr(model.generation_config, "use_vocoder", False):
            model.vocoder = Vocoder(load_file(find_file(source, VOCODER_WEIGHTS_NAME, kwargs)), model.config.latent_dim)
        return loaded

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        if kwargs.get("is_main_process", True):
            self.save_companions(save_directory)
        super().save_pretrained(save_directory, *args, **kwargs)

    def push_to_hub(self, repo_id: str, processor: DiTARProcessor | None = None, **options: Any) -> Any:  # type: ignore[override]
        """Upload the model, its codec, a card and `processor`: by default, that of the checkpoint it came from.

        `options` are `private`, `token` and those of `HfApi.upload_folder`.
        """
        if not processor and not self.name_or_path:
            raise ValueError("This model was not loaded from a checkpoint, so pass its processor=.")
        return push_checkpoint(self, processor or DiTARProcessor.from_pretrained(self.name_or_path), repo_id, **options)

    def save_companions(self, folder: str | os.PathLike[str]) -> None:
        """Write the generation defaults, the codec and any vocoder."""
        # A flag, because an earlier save may have left a vocoder's file behind.
        self.generation_config.use_vocoder = self.vocoder is not None  # type: ignore[attr-defined]
        self.generation_config.save_pretrained(folder)
        if self.codec:
            save_file(self.codec.weights, Path(folder, CODEC_WEIGHTS_NAME))
        if self.vocoder:
            save_file(self.vocoder.weights, Path(folder, VOCODER_WEIGHTS_NAME))
