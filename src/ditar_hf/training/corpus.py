"""From the script's flags to the examples of an epoch."""

from pathlib import Path

from datasets import Dataset, concatenate_datasets

from ..data.corpus import load_corpus
from ..data.prepare import prepare
from ..data.prepared import is_prepared, load_prepared
from ..data.rebalance import RebalanceOptions, rebalance
from ..data.report import corpus_report, format_report, save_report
from ..model.codecs.base import Codec
from ..model.processing_ditar import DiTARProcessor
from .arguments import DataArguments, DiTARTrainingArguments
from .batches import Examples

PREPARED_FOLDER = "_prepared"  # Trainer never pushes names that start with an underscore.


def load_examples(
    data: DataArguments,
    options: RebalanceOptions,
    args: DiTARTrainingArguments,
    processor: DiTARProcessor,
    codec: Codec,
) -> Examples:
    """Check every row, encode what is not yet prepared, and rebalance."""
    parts = [
        _readable(load_prepared(path, codec), path, processor, data) for path in data.train_file if is_prepared(path)
    ]
    if raw := [source for source in data.train_file if not is_prepared(source)]:
        folder = Path(str(args.output_dir), PREPARED_FOLDER)
        with args.main_process_first(local=False, desc="encoding"):
            if args.process_index == 0:
                corpus = load_corpus(
                    raw,
                    processor.tags,
                    check_text=processor.encode_text,
                    skip_bad_rows=data.skip_bad_rows,
                    unmatched_labels=data.unmatched_labels,
                )
                prepare(corpus, codec.to(args.device), folder, skip_bad_rows=data.skip_bad_rows)
            parts.append(load_prepared(folder, codec))
    rows = concatenate_datasets(parts)
    indices = rebalance(rows, options, args.seed)
    if args.process_index == 0:
        print(format_report(report := corpus_report(rows, indices, processor.tags)))
        save_report(report, str(args.output_dir))
    return Examples(rows, indices, data.join_probability)


def _readable(rows: Dataset, path: str, processor: DiTARProcessor, data: DataArguments) -> Dataset:
    """A folder may have been prepared for a checkpoint that reads other tags or languages."""
    problems = {}
    for index, text in enumerate(rows["text"]):
        try:
            processor.encode_text(text)
        except ValueError as error:
            problems[index] = f"row {index + 1}, text: {error}"
    if not problems:
        return rows
    message = (
        f"{len(problems)} of the {len(rows)} rows of '{path}' cannot be read, such as {next(iter(problems.values()))}"
    )
    if not data.skip_bad_rows:
        raise ValueError(f"{message} Pass --skip_bad_rows to train without them.")
    print(f"{message} They are left out.")
    return rows.select([index for index in range(len(rows)) if index not in problems])
