"""Answering `POST /v1/audio/speech`, from the first byte of the request to the last of the audio."""

import asyncio
import base64
import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress

import anyio
from fastapi.sse import format_sse_event
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from ..audio.encoding import FORMATS, Encoder
from ..pipeline.jobs import Job
from .batcher import Batcher
from .speech_request import Limits, SpeechRequest

_SLICE_BYTES = 2**16


class SpeechEndpoint:
    """Plain ASGI, because a request keeps its place, and is watched for leaving, until its last byte is sent."""

    def __init__(self, batcher: Batcher, limits: Limits) -> None:
        self.batcher, self.limits = batcher, limits
        self.num_requests = 0
        self._uploading = asyncio.Lock()  # A new prompt runs the codec and perhaps a recogniser, outside the batches.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._place(), suppress(ClientDisconnect):
            body = await self._read(request := Request(scope, receive))
            with _until_disconnect(receive):
                speech, job = await self._accept(body)
                job.live = _wants_stream(speech, request)
                await self._answer(speech, job, send)

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self.num_requests >= self.limits.max_requests:
            message = f"The server is at its limit of {self.limits.max_requests} requests. Try again in a moment."
            raise HTTPException(429, message, {"Retry-After": "1"})
        self.num_requests += 1
        try:
            yield
        finally:
            self.num_requests -= 1

    async def _read(self, request: Request) -> bytes:
        """Starlette's own limit answers in plain text, without naming the size."""
        body, limits = bytearray(), self.limits
        with anyio.move_on_after(limits.client_timeout):
            async for part in request.stream():
                body += part
                if len(body) > limits.max_body_bytes:
                    raise HTTPException(
                        413,
                        f"The body is over {limits.max_body_bytes:,} bytes. Send at most {limits.max_text_length:,} "
                        f"characters and a voice prompt of {limits.max_upload_mb} MB.",
                    )
            return bytes(body)
        raise HTTPException(408, f"The body did not arrive within {limits.client_timeout} s.")

    async def _accept(self, body: bytes) -> tuple[SpeechRequest, Job]:
        try:
            speech = SpeechRequest.parse(body, self.limits)
            async with self._uploading if speech.voice_audio else nullcontext():
                return speech, await run_in_threadpool(
                    lambda: self.batcher.tts.preprocess(speech.input, **speech.options(self.limits))
                )
        except ValueError as error:
            raise HTTPException(400, str(error)) from None

    async def _answer(self, speech: SpeechRequest, job: Job, send: Send) -> None:
        """The status waits for the first audio. An error after that leaves the response unended, which aborts it."""
        is_sse = speech.stream_format == "sse"
        media_type = "text/event-stream" if is_sse else FORMATS[speech.response_format].media_type
        headers = {"content-type": media_type, "cache-control": "no-store", "x-seed": str(job.seed)}
        is_started = False

        async def transmit(message: Message) -> None:
            with anyio.fail_after(self.limits.client_timeout):
                await send(message)

        async with aclosing(self._encoded(job, speech.response_format, headers)) as parts:
            async for part in parts:
                if not is_started:
                    raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
                    await transmit({"type": "http.response.start", "status": 200, "headers": raw_headers})
                    is_started = True
                for start in range(0, len(part), _SLICE_BYTES):  # Else all would sit in the socket's buffer, uncounted.
                    data = part[start : start + _SLICE_BYTES]
                    data = _event("delta", audio=base64.b64encode(data).decode()) if is_sse else data
                    await transmit({"type": "http.response.body", "body": data, "more_body": True})
        await transmit({"type": "http.response.body", "body": _event("done") if is_sse else b""})

    async def _encoded(self, job: Job, format_name: str, headers: dict[str, str]) -> AsyncGenerator[bytes]:
        """A whole response is one part, and adds to `headers` before it."""
        is_complete = True
        with Encoder(format_name, job.sampling_rate, streamed=job.live) as encoder:
            async with aclosing(self.batcher.outputs(job)) as outputs:
                async for output in outputs:
                    is_complete &= output["complete"]
                    if part := await run_in_threadpool(encoder.push, output["audio"]):
                        yield part
            rest = encoder.finish()
        if not job.live:
            headers |= {"content-length": str(len(rest)), "x-speech-complete": json.dumps(is_complete)}
        yield rest


def _wants_stream(speech: SpeechRequest, request: Request) -> bool:
    """OpenAI's `with_streaming_response` shows only in a header. libsndfile cannot open a streamed FLAC file."""
    reads_as_it_comes = request.headers.get("x-stainless-raw-response") == "stream"
    return speech.stream_format is not None or (reads_as_it_comes and speech.response_format != "flac")


def _event(kind: str, **fields: str) -> bytes:
    return format_sse_event(data_str=json.dumps({"type": f"speech.audio.{kind}", **fields}))


@contextmanager
def _until_disconnect(receive: Receive) -> Iterator[None]:
    """Cancel the block when the client leaves."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        scope.cancel()

    with anyio.CancelScope() as scope:
        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()
