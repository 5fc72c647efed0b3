"""The `ditar` command."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from transformers.utils import logging

from ..pipeline import IncompleteSpeechError

# What each command does, and the extra that it needs.
COMMANDS = {
    "speak": ("turn text into audio", "score"),
    "voices": ("save and list voice prompts", "score"),
    "convert": ("import a VoxCPM checkpoint", "all"),
    "prepare": ("encode a corpus for training", "train"),
    "augment": ("make training rows for weak tags", "train"),
    "evaluate": ("score a checkpoint or a folder of audio", "all"),
    "search": ("find the best decoding settings", "all"),
    "serve": ("run an OpenAI-compatible speech server", "serve"),
    "demo": ("open a page to try the model", "demo"),
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The arguments, with the command as `run`. Only that command is imported, so the others need no libraries."""
    parser = argparse.ArgumentParser("ditar", description="Text to speech with nonverbal vocalizations.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (summary, _) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary)
        if name in argv[:1]:
            command = importlib.import_module(f"{__package__}.commands.{name}")
            subparser.description = command.__doc__
            subparser.set_defaults(run=command.run)
            command.add_arguments(subparser)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else list(argv)
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        args = parse(argv)
        args.run(args)
    except ModuleNotFoundError as error:
        extra = COMMANDS[argv[0]][1]
        sys.exit(f'ditar {argv[0]}: {error.name} is not installed. In a clone, run: pip install ".[{extra}]"')
    except (ValueError, OSError, ImportError, IncompleteSpeechError) as error:
        sys.exit(f"ditar {argv[0]}: {error}")
