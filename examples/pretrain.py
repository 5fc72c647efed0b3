"""Train a DiTAR model from random weights.

accelerate launch examples/pretrain.py --train_file corpus.jsonl --output_dir run --max_steps 1000
"""

from transformers import set_seed

from ditar_hf.training.arguments import PretrainArguments, parse_arguments
from ditar_hf.training.corpus import load_examples
from ditar_hf.training.models import new_model
from ditar_hf.training.selection import DevelopmentSet
from ditar_hf.training.statistics import note_corpus, set_token_widths
from ditar_hf.training.trainer import DiTARTrainer


def main() -> None:
    options, data, rebalancing, args = parse_arguments(PretrainArguments, rebalance=False, join_probability=0.4)
    set_seed(args.seed)
    model, processor = new_model(options, data)
    development = DevelopmentSet.load(data, processor)
    examples = load_examples(data, rebalancing, args, processor, model.codec)
    set_token_widths(model, processor, examples.rows)
    note_corpus(processor, examples.rows, from_scratch=True)
    DiTARTrainer(model, args, examples, processor, development).run()


if __name__ == "__main__":
    main()
