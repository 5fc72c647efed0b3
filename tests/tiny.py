"""Small random checkpoints."""

import string

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import TokenizersBackend

from ditar_hf import DiTARConfig, DiTARForSpeechGeneration, DiTARProcessor
from ditar_hf.model.codecs import CODECS
from ditar_hf.model.codecs.base import Codec
from ditar_hf.model.codecs.streaming import Chain, Conv, Upsample
from ditar_hf.model.configuration_ditar import stack

SMALL = stack(2, 32, 2, 48)
VARIANTS = {
    "ditar": {},
    "nano": {
        "encoder_config": None,
        "audio_position_stride": 2.4,
        "history_noise": 0.5,
        "regression_loss_weight": 1.0,
        "token_loss_weight": 0.1,
        "alignment_loss_weight": 0.1,
        "alignment_heads": [[0, 0, 0], [1, 1, 2]],
    },
    "residual": {
        "lm_config": SMALL | {"num_key_value_heads": 1},
        "residual_lm_config": SMALL | {"rope_theta": None},
        "residual_fusion": "concat",
        "dit_prefix": "separate",
        "lm_quantizer_dim": 8,
        "stop_quantizer_dim": None,
        "rescale_guidance": True,
        "scheduler_config": {"_class_name": "DiTARFlowScheduler"},
    },
}


class ToyCodec(Codec):
    codec_type = "toy"
    latent_dim, frame_rate = 8, 25.0
    input_sampling_rate = sampling_rate = 8000

    def build_encoder(self):
        return Chain(Conv(self.weights["filters"], stride=320))

    def build_decoder(self):
        return Chain(Upsample(self.weights["filters"]), torch.nn.Tanh())


CODECS["toy"] = ToyCodec


def tiny_checkpoint(variant="ditar", **options):
    """A model whose stop head is a coin toss at each patch, and a processor with a token for each character."""
    torch.manual_seed(0)
    symbols = ["<unk>", *string.ascii_letters, *" ,.?!'"]
    backend = Tokenizer(models.WordLevel({symbol: index for index, symbol in enumerate(symbols)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    processor = DiTARProcessor.from_tokenizer(TokenizersBackend(tokenizer_object=backend))
    sizes = {"encoder_config": SMALL, "lm_config": SMALL, "dit_config": SMALL, "latent_dim": 8, "patch_size": 2}
    config = DiTARConfig(
        vocab_size=len(processor.tokenizer),
        audio_start_token_id=processor.audio_start_token_id,
        initializer_range=0.1,
        **sizes | VARIANTS[variant] | options,
    )
    model = DiTARForSpeechGeneration(config).eval()
    with torch.no_grad():
        for weight in model.parameters():  # Ones and zeros would hide a norm or a bias that is left out.
            weight += 0.05 * torch.randn_like(weight)
    model.set_codec(ToyCodec({}, {"filters": 0.05 * torch.randn(8, 1, 640)}))
    model.generation_config.update(
        num_inference_steps=3, min_patches=3, min_patches_per_token=0.0, allow_custom_entries=True
    )
    return model, processor


@torch.no_grad()
def never_stop(model, patches_per_token):
    """Each row then runs to a limit that follows its text."""
    model.generation_config.max_patches_per_token = patches_per_token
    model.networks.stop_head.out_proj.weight.zero_()
    if model.networks.stop_head.out_proj.bias is not None:
        model.networks.stop_head.out_proj.bias.zero_()
