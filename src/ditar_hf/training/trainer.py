"""`DiTARTrainer`."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from transformers import Trainer

from ..model.adapters import BASE_FOLDER
from ..model.hub import CARD_NAME, model_card
from ..model.processing_ditar import DiTARProcessor
from ..pipeline import NANO, load_pipeline
from .arguments import DiTARTrainingArguments
from .batches import Collator, Examples, PlanSampler
from .optimizer import MuonWithAdamW
from .selection import DevelopmentSet

ADAPTER_FOLDER = "adapter"
_LARGE_MODEL_WEIGHTS = 100_000_000
_LOWER_IS_BETTER = ("wer", "cer", "wer_without_sounds", "ntd")


class DiTARTrainer(Trainer):
    """Trains on `Examples`. With a `development` set, it speaks at each save and ends on the best checkpoint."""

    args: DiTARTrainingArguments
    model: Any

    def __init__(
        self,
        model: Any,
        args: DiTARTrainingArguments,
        examples: Examples,
        processor: DiTARProcessor,
        development: DevelopmentSet | None = None,
        callbacks: Sequence[Any] = (),
    ) -> None:
        self.is_lora, self.processor, self.development = hasattr(model, "get_base_model"), processor, development
        self.speech_model = model.get_base_model() if self.is_lora else model
        if not args.learning_rate:
            is_large = self.speech_model.num_parameters() > _LARGE_MODEL_WEIGHTS
            args.learning_rate = (1e-5, 1e-4)[self.is_lora] if is_large else (5e-4, 2e-3)[self.is_lora]
        if development:
            args.eval_strategy, args.eval_steps = args.save_strategy, args.save_steps
            args.load_best_model_at_end, args.metric_for_best_model = True, args.metric_for_best_model or "merit"
            args.greater_is_better = args.metric_for_best_model.removeprefix("eval_") not in _LOWER_IS_BETTER
        collator = Collator(self.speech_model, processor)
        texts: Any = development and development.items
        super().__init__(model, args, collator, examples, texts, processor, callbacks=list(callbacks))

    def _get_train_sampler(self, train_dataset: Any = None) -> PlanSampler:
        args = self.args
        batch_size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        return PlanSampler(train_dataset, batch_size, args.seed if args.data_seed is None else args.data_seed)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        if self.args.muon and self.optimizer is None:
            self.optimizer = MuonWithAdamW(self.model, self.args.learning_rate, self.args.weight_decay)
        return super().create_optimizer(*args, **kwargs)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if not self.is_lora:
            super()._save(output_dir, state_dict)
        elif self.args.should_save:
            folder = output_dir or str(self.args.output_dir)
            # Left to itself, peft would store every token's embedding once a tag has been added.
            self.model.save_pretrained(folder, state_dict=state_dict, save_embedding_layers=False)
            self.speech_model.config.save_pretrained(folder)
            self.speech_model.save_companions(folder)
            self.processor.save_pretrained(folder)

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Speak the development texts with a saved copy, which works however the weights are sharded."""
        if not self.development:
            raise ValueError("There is nothing to evaluate. Give --eval_file.")
        folder, results = Path(str(self.args.output_dir)), [dict[str, float]()]
        self.save_model(str(copy := folder / "_evaluated"), _internal_call=True)
        if self.is_world_process_zero():
            with torch.random.fork_rng(devices=[]):  # Evaluating must not change the training that follows.
                tts = load_pipeline(copy, self.args.device)
                results[0] = self.development.score(tts, folder / "samples" / f"step-{self.state.global_step}")
            shutil.rmtree(copy)
        metrics = {f"eval_{name}": value for name, value in broadcast_object_list(results)[0].items()}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def run(self) -> None:
        """Train, and leave a checkpoint that `pipeline` loads in the output folder."""
        self.train(self.args.resume_from_checkpoint)
        self.save_state()
        if self.args.push_to_hub:
            self.push_to_hub()
        else:
            self.save_result()

    def save_result(self) -> None:
        """With LoRA, that is the merged model, which stands alone. The adapter goes in a folder of its own."""
        folder = Path(str(self.args.output_dir))
        self.save_model(str(saved := folder / ADAPTER_FOLDER if self.is_lora else folder), _internal_call=True)
        if not self.args.should_save:
            return
        card = model_card(self.speech_model, self.processor, folder.name)
        (saved / CARD_NAME).write_text(card, encoding="utf-8")
        if self.is_lora:
            if Path(self.speech_model.name_or_path) == Path(NANO):  # A later release may bring another nano.
                shutil.copytree(NANO, saved / BASE_FOLDER, dirs_exist_ok=True)
            load_pipeline(saved, "cpu").save_pretrained(folder)

    def push_to_hub(self, commit_message: str | None = "End of training", **options: Any) -> Any:  # type: ignore[override]
        """Upload the checkpoint alone: the output folder also holds the corpus, which may be private."""
        self.save_result()
        if not self.is_world_process_zero():
            return None
        args, folder = self.args, Path(str(self.args.output_dir))
        defaults = {"private": args.hub_private_repo, "token": args.hub_token, "revision": args.hub_revision}
        repo_id = args.hub_model_id or folder.resolve().name
        return load_pipeline(folder, "cpu").push_to_hub(repo_id, commit_message=commit_message, **defaults | options)
