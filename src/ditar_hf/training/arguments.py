"""The flags of the training scripts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import HfArgumentParser, TrainingArguments

from ..data.corpus import UnmatchedLabels
from ..data.flags import flag
from ..data.rebalance import RebalanceOptions
from ..pipeline import NANO


@dataclass
class PretrainArguments:
    model_name_or_path: str = flag(
        NANO, "The checkpoint whose shape, text processor and codec to copy. Not its weights."
    )
    preset: str | None = flag(None, "Another shape: nano, 0.1b, 0.4b, 0.6b, 1b or 1.5b.")
    config_overrides: str = flag("{}", "Fields of DiTARConfig, as JSON.")
    tokenizer_name: str | None = flag(None, "Read text with this tokenizer instead. The 16 tags are added to it.")
    lexicon: str | None = flag(None, "Read English as phonemes, with the lexicon in this folder, instead.")


@dataclass
class FinetuneArguments:
    model_name_or_path: str = flag(NANO, "The checkpoint to start from: a folder or hub id, ours or VoxCPM's.")
    add_tags: list[str] = flag([], "Tags of your own, such as: kazoo 'tongue click'")
    tag_tokens: bool = flag(True, "Give each of the 16 tags one token, if the checkpoint reads them in pieces.")
    lora_rank: int = flag(0, "Train a LoRA adapter of this rank. 0 trains all weights.")
    lora_alpha: int | None = flag(None, "Default: twice the rank.")
    lora_targets: list[str] = flag([], "Default: every projection of the LMs' and the LocDiT's blocks.")


@dataclass
class DataArguments:
    train_file: list[str] = field(
        metadata={"help": "Tables, audio folders or hub data sets; or folders made by `ditar prepare`."}
    )
    eval_file: str | None = flag(None, "Texts to speak and score at each save. The best checkpoint is kept.")
    max_eval_samples: int = flag(64, "How many of them to use.")
    recognizer: str | None = flag(None, "The hub id of the recogniser that scores them.")
    skip_bad_rows: bool = flag(False, "Count and leave out bad rows, instead of stopping.")
    unmatched_labels: UnmatchedLabels = flag("remove", "For a label that is no tag: what to do, as in `ditar prepare`.")
    join_probability: float = flag(
        0.0, "How often a row is followed by another of its speaker, which teaches prompts and long texts."
    )

    def __post_init__(self) -> None:
        if not 0 <= self.join_probability <= 1:
            raise ValueError(f"join_probability is {self.join_probability}, but must be from 0 to 1.")


@dataclass
class DiTARTrainingArguments(TrainingArguments):
    """`TrainingArguments` with defaults that suit this model."""

    muon: bool = flag(False, "Update the blocks' matrices with Muon, and the rest with AdamW.")
    learning_rate: float = flag(0.0, "Default: by the model's size, and higher for LoRA and pretraining.")
    warmup_steps: float = flag(0.03, "A number of steps, or below 1 a share of them.")
    logging_steps: float = flag(20, "Steps between logs.")
    save_total_limit: int | None = flag(2, "Checkpoints to keep, beside the best.")
    remove_unused_columns: bool = flag(False, "Must stay off: the collator needs every column.")
    logging_nan_inf_filter: bool = flag(False, "Hide losses that are not finite.")
    hub_strategy: str = flag("end", "Other strategies upload the whole output folder, the corpus report included.")
    ddp_find_unused_parameters: bool | None = flag(False, "Every weight gets a gradient.")

    def __post_init__(self) -> None:
        # Without this, bf16 is refused on a CPU, and two CPU processes each train alone.
        self.use_cpu = self.use_cpu or not torch.accelerator.is_available()
        self.dataloader_pin_memory = self.dataloader_pin_memory and not self.use_cpu
        super().__post_init__()


def parse_arguments(model_arguments: type, **defaults: Any) -> Any:
    """Model, data, rebalancing and training arguments, from the command line and any `--args_file` of flags."""
    kinds: Any = (model_arguments, DataArguments, RebalanceOptions, DiTARTrainingArguments)
    parser = HfArgumentParser(kinds)
    parser.set_defaults(**defaults)
    parsed = parser.parse_args_into_dataclasses(args_file_flag="--args_file")
    _settle_resuming(parsed[-1])
    return parsed


def _settle_resuming(args: DiTARTrainingArguments) -> None:
    """Never train over an earlier run unasked, and never resume from a checkpoint that a kill left half written."""
    folder = Path(str(args.output_dir))
    states = sorted(
        folder.glob("checkpoint-*/trainer_state.json"), key=lambda file: int(file.parent.name.split("-")[-1])
    )
    if str(args.resume_from_checkpoint).lower() in ("last", "true"):
        args.resume_from_checkpoint = str(states[-1].parent) if states else None
    elif not args.resume_from_checkpoint and (states or (folder / "config.json").exists()):
        raise ValueError(
            f"'{folder}' already holds a checkpoint. Pass --resume_from_checkpoint last to go on with that run, or "
            "choose another --output_dir."
        )
