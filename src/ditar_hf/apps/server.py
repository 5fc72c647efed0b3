"""The OpenAI-compatible speech server, as an ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from ..pipeline import IncompleteSpeechError, NVVTextToSpeechPipeline
from .batcher import Batcher
from .guard import HEALTH_PATH, Guard, error_response
from .speech_endpoint import SpeechEndpoint
from .speech_request import MODELS, Limits, voice_names


def create_app(
    tts: NVVTextToSpeechPipeline, limits: Limits | None = None, api_key: str | None = None, local_only: bool = True
) -> FastAPI:
    """With `local_only` and no key, only requests addressed to localhost or a loopback address are answered."""
    if api_key is not None and not api_key.strip():
        raise ValueError("The API key is empty. Give a key, or none at all.")
    limits = limits or Limits()
    speech = SpeechEndpoint(Batcher(tts, limits.batch_size), limits)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with speech.batcher.running():
            yield

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_middleware(Guard, local_only=local_only and api_key is None, api_key=api_key)
    for kind in (HTTPException, IncompleteSpeechError, Exception):
        app.add_exception_handler(kind, _explain)
    app.add_route("/v1/audio/speech", speech, methods=["POST"])  # type: ignore[arg-type]

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        data = [{"id": name, "object": "model", "created": 0, "owned_by": "ditar-hf"} for name in MODELS]
        return {"object": "list", "data": data}

    @app.get("/v1/audio/voices")
    def voices() -> dict[str, Any]:
        return {"voices": voice_names()}

    @app.get(HEALTH_PATH)
    async def health() -> dict[str, Any]:
        return {"status": "ok", "requests": speech.num_requests}

    return app


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, IncompleteSpeechError):
        return error_response(500, str(error))
    # Uvicorn logs it and drops the connection. The message might name the server's files.
    return error_response(500, "The server failed to make the speech. Its log says why.", {"Connection": "close"})
