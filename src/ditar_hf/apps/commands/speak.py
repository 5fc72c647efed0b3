"""Turn text into an audio file, or the NVVSpeech Challenge's texts into a submission."""

import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...audio.encoding import FORMATS, AudioWriter, Encoder
from ...pipeline.text_to_speech import BATCH_SIZE, MAX_TEXT_LENGTH
from ..options import add_model_arguments, add_speech_arguments, pipeline_from, speech_options

STANDARD_STREAM = "-"


def add_arguments(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="with tags such as [laugh] (default, or -: standard input)")
    source.add_argument("--text_file", help="a UTF-8 file to read instead, up to a whole book")
    source.add_argument("--challenge_file", help="the challenge's JSON Lines input; the output is its submission zip")
    parser.add_argument(
        "-o",
        "--output",
        help=f"a file that ends in {_suffixes(FORMATS)}, or - to stream WAV to standard output "
        "(default: speech.wav or submission.zip)",
    )
    parser.add_argument("--allow_incomplete", action="store_true", help="keep sentences that are cut off or run on")
    add_model_arguments(parser)
    add_speech_arguments(parser)


def run(args: Namespace) -> None:
    options = speech_options(args) | {"allow_incomplete": args.allow_incomplete}
    if args.challenge_file is not None:
        _write_submission(args, options)
    elif args.output == STANDARD_STREAM:
        _stream(args, options)
    else:
        _write_file(args, options)


def _write_file(args: Namespace, options: dict[str, Any]) -> None:
    with _draft_of(args, "speech.wav", FORMATS) as draft:
        text, tts = _read_text(args), pipeline_from(args)
        outputs = tts.stream(text, by_sentence=True, **options)
        with AudioWriter(draft, draft.suffix[1:].lower(), tts.sampling_rate) as writer:
            for number, output in enumerate(outputs, 1):
                writer.write(_noting(output, f"Sentence {number}")["audio"])


def _stream(args: Namespace, options: dict[str, Any]) -> None:
    if sys.stdout.isatty():
        raise ValueError("Standard output is a terminal. Pipe it into a player, or name a file with -o.")
    text, tts = _read_text(args), pipeline_from(args)
    with Encoder("wav", tts.sampling_rate, streamed=True) as encoder:
        for output in tts.stream(text, **options):
            try:
                sys.stdout.buffer.write(encoder.push(_noting(output, "A sentence")["audio"]))
                sys.stdout.buffer.flush()
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
                return


def _write_submission(args: Namespace, options: dict[str, Any]) -> None:
    from ...evaluation.challenge import read_items, write_submission
    from ...evaluation.synthesis import check_text

    with _draft_of(args, "submission.zip", ["zip"]) as draft:
        tts = pipeline_from(args)
        items = read_items(args.challenge_file, tts.processor.tags)
        for item in items:  # So that the last row does not fail after all the others were spoken.
            check_text(tts, item)
        outputs = (
            _noting(output, item.utt_id)
            for batch in batched(tqdm(items, unit="text", disable=None, leave=False), BATCH_SIZE, strict=False)
            for item, output in zip(batch, tts([item.text for item in batch], **options), strict=True)
        )
        write_submission(draft, items, outputs)


def _noting(output: dict[str, Any], name: str) -> dict[str, Any]:
    if not output["complete"]:
        tqdm.write(f"{name} was cut off or ran on.", file=sys.stderr)
    return output


def _read_text(args: Namespace) -> str:
    if args.text not in (None, STANDARD_STREAM):
        return args.text
    if args.text is None and args.text_file is None and sys.stdin.isatty():
        raise ValueError('There is no text. Try: ditar speak "Well [sigh] here we go."')
    is_file = args.text_file not in (None, STANDARD_STREAM)
    name = f"'{args.text_file}'" if is_file else "Standard input"
    try:
        with open(args.text_file if is_file else sys.stdin.fileno(), encoding="utf-8-sig", closefd=is_file) as file:
            text = file.read(MAX_TEXT_LENGTH + 1)
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text. Save it in that encoding.") from None
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"{name} has over {MAX_TEXT_LENGTH:,} characters. Speak it in parts.")
    return text


@contextmanager
def _draft_of(args: Namespace, default: str, formats: Iterable[str]) -> Iterator[Path]:
    """Check the output path, and give a file that replaces it only if the block succeeds."""
    path = Path(default if args.output is None else args.output)
    target = path.resolve()
    if path.suffix[1:].lower() not in formats:
        raise ValueError(f"Cannot write '{path}'. Name a file that ends in {_suffixes(formats)}.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write '{path}': there is no folder '{target.parent}'.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise FileExistsError(f"Cannot write '{path}': it is not an ordinary, writable file. Choose another name.")
    if args.voice and Path(args.voice).resolve() == target:
        raise ValueError(f"Writing '{path}' would replace the voice prompt. Name another file with -o.")
    with tempfile.TemporaryDirectory(prefix=".ditar-", dir=target.parent) as folder:
        yield (draft := Path(folder, path.name))
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    print(f"Wrote {path}", file=sys.stderr)


def _suffixes(formats: Iterable[str]) -> str:
    return " or ".join(f".{name}" for name in formats)
