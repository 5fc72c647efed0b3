"""Run a speech server that OpenAI's clients can call."""

import os
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from numbers import Integral

import uvicorn

from ...model.stepping import check_range
from ..guard import is_loopback
from ..options import add_model_arguments, pipeline_from
from ..server import create_app
from ..speech_request import Limits

KEY_VARIABLE = "DITAR_API_KEY"
_SHUTDOWN_SECONDS = 10


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="(default: %(default)s)")
    parser.add_argument("--api_key", help=f"require this key (default: ${KEY_VARIABLE}, which other users cannot see)")
    add_model_arguments(parser)
    group = parser.add_argument_group("limits")
    for limit in fields(Limits):
        help_text = f"{limit.metadata['help']} (default: %(default)s)"
        group.add_argument(f"--{limit.name}", type=int, default=limit.default, metavar="N", help=help_text)


def run(args: Namespace) -> None:
    check_range("port", args.port, 0, 65535, Integral)
    limits = Limits(**{limit.name: getattr(args, limit.name) for limit in fields(Limits)})
    api_key = os.environ.get(KEY_VARIABLE) if args.api_key is None else args.api_key
    if api_key is None and not is_loopback(args.host):
        print(
            f"Anyone who can reach {args.host} can use this server. Set {KEY_VARIABLE} to stop that.", file=sys.stderr
        )
    app = create_app(pipeline_from(args), limits, api_key, local_only=is_loopback(args.host))
    uvicorn.run(app, host=args.host, port=args.port, timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
