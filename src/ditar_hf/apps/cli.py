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


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser("ditar", description="Text to speech with nonverbal vocalizations.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {name: subparsers.add_parser(name, help=summary) for name, (summary, _) in COMMANDS.items()}
    if (name := next(iter(argv), "")) not in COMMANDS:
        parser.parse_args(argv[:1])  # Exits, with the help or an error.
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        command = importlib.import_module(f"{__package__}.commands.{name}")
        parsers[name].description = command.__doc__
        command.add_arguments(parsers[name])
        command.run(parser.parse_args(argv))
    except ModuleNotFoundError as error:
        sys.exit(f'ditar {name}: {error.name} is not installed. In a clone, run: pip install ".[{COMMANDS[name][1]}]"')
    except (ValueError, OSError, ImportError, IncompleteSpeechError) as error:
        sys.exit(f"ditar {name}: {error}")
