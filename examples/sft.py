"""Fine-tune a checkpoint on your recordings, repeating the rows with rare tags.

accelerate launch examples/sft.py --train_file corpus.jsonl --output_dir run --max_steps 300
"""

from transformers import set_seed

from ditar_hf.training.arguments import FinetuneArguments, parse_arguments
from ditar_hf.training.corpus import load_examples
from ditar_hf.training.models import trained_model
from ditar_hf.training.selection import DevelopmentSet
from ditar_hf.training.statistics import note_corpus
from ditar_hf.training.trainer import DiTARTrainer


def main() -> None:
    options, data, rebalancing, args = parse_arguments(FinetuneArguments)
    set_seed(args.seed)
    model, processor = trained_model(options, frozen_in_bfloat16=args.bf16)
    development = DevelopmentSet.load(data, processor)
    examples = load_examples(data, rebalancing, args, processor, model.codec)
    note_corpus(processor, examples.rows)
    DiTARTrainer(model, args, examples, processor, development).run()


if __name__ == "__main__":
    main()
