"""The model that a run starts from."""

import json
from typing import Any

import torch
from transformers import AutoTokenizer

from ..convert import resolve_checkpoint
from ..data.prepared import is_prepared, prepared_codec
from ..model.codecs import load_codec
from ..model.configuration_ditar import DiTARConfig
from ..model.modeling_ditar import DiTARForSpeechGeneration
from ..model.presets import preset
from ..model.processing_ditar import DiTARProcessor
from ..model.tag_tokens import add_tag_tokens, tag_token_ids
from ..text.phonemes import GUESSER_NAME, LEXICON_NAME, Phonemizer
from ..text.tags import TAGS
from .arguments import DataArguments, FinetuneArguments, PretrainArguments

_BLOCK_PROJECTIONS = r"networks\.(lm|residual_lm|dit\.stack)\.layers\.\d+\.(self_attn|mlp)\.\w+_proj"


def new_model(options: PretrainArguments, data: DataArguments) -> tuple[DiTARForSpeechGeneration, DiTARProcessor]:
    """Random weights. A preset takes the codec of a prepared corpus; otherwise it is the checkpoint's."""
    source = resolve_checkpoint(options.model_name_or_path)
    if options.lexicon:
        files = (f"{options.lexicon}/{name}" for name in (LEXICON_NAME, GUESSER_NAME))
        processor = DiTARProcessor.from_phonemizer(Phonemizer.load(*files))
    elif options.tokenizer_name:
        processor = DiTARProcessor.from_tokenizer(AutoTokenizer.from_pretrained(options.tokenizer_name))
    else:
        processor = DiTARProcessor.from_pretrained(source)
    prepared = next(filter(is_prepared, data.train_file), None)
    codec = prepared_codec(prepared) if prepared and options.preset else load_codec(source)
    overrides = json.loads(options.config_overrides)
    if unknown := overrides.keys() - DiTARConfig.__dataclass_fields__:
        raise ValueError(f"config_overrides has {min(unknown)!r}, which is no field of DiTARConfig.")
    overrides |= {
        "vocab_size": len(processor.tokenizer),
        "audio_start_token_id": processor.audio_start_token_id,
        "latent_dim": codec.latent_dim,
    }
    config = preset(options.preset, **overrides) if options.preset else DiTARConfig.from_pretrained(source, **overrides)
    model = DiTARForSpeechGeneration(config)
    model.set_codec(codec)
    processor.reference_token_ids = None  # Training has no examples with reference audio.
    return model, processor


def trained_model(options: FinetuneArguments, frozen_in_bfloat16: bool = False) -> tuple[Any, DiTARProcessor]:
    """The checkpoint in float32 with any new tags, inside a peft model if LoRA is asked for."""
    source = resolve_checkpoint(options.model_name_or_path)
    model, processor = DiTARForSpeechGeneration.from_pretrained(source), DiTARProcessor.from_pretrained(source)
    if model.dtype != torch.float32:
        model.generation_config.inference_dtype = str(model.dtype).removeprefix("torch.")
    if not (options.lora_rank and frozen_in_bfloat16 and model.dtype == torch.bfloat16):
        model.float()
    add_tag_tokens(model, processor, [*(TAGS if options.tag_tokens else ()), *options.add_tags])
    if not options.lora_rank:
        return model, processor

    from peft import LoraConfig, get_peft_model

    tags = tag_token_ids(processor, processor.tags)
    lora = LoraConfig(
        r=options.lora_rank,
        lora_alpha=options.lora_alpha or 2 * options.lora_rank,
        target_modules=options.lora_targets or _BLOCK_PROJECTIONS,
        trainable_token_indices={"embed_tokens": tags} if tags else None,
        modules_to_save=["stop_head"],
    )
    return get_peft_model(model, lora), processor
