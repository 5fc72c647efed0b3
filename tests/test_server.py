"""A real uvicorn on loopback, called with OpenAI's client."""

import base64
import http.client
import io
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import openai
import pytest
import soundfile
import uvicorn
from tiny import never_stop

from ditar_hf import load_pipeline
from ditar_hf.apps import batcher, cli
from ditar_hf.apps.server import create_app
from ditar_hf.apps.speech_request import Limits
from ditar_hf.scoring.selection import Selector

TEXT = "Well [sigh] here we go. That was close."
LONG_TEXT = "The ferry leaves before sunrise. " * 120
PROMPT_TEXT = "Good evening."
HTTP = httpx.Client(timeout=60, limits=httpx.Limits(max_keepalive_connections=0))


class Served:
    """A server, the texts of each batch that it ran, and a gate that holds batches back."""

    def __init__(self, tts, port):
        self.tts, self.port, self.url = tts, port, f"http://127.0.0.1:{port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="secret", max_retries=0, timeout=60)
        self.batches, self.gate, self._stream = [], threading.Event(), tts.model.stream
        self.gate.set()
        tts.model.stream = self._watched

    def _watched(self, input_ids, **options):
        self.batches.append(self.tts.processor.tokenizer.batch_decode(input_ids))
        assert self.gate.wait(60)
        return self._stream(input_ids, **options)

    def speak(self, text=TEXT, voice="alloy", response_format="wav", **extra):
        return self.client.audio.speech.create(
            model="tts-1", input=text, voice=voice, response_format=response_format, extra_body={"seed": 0} | extra
        )

    def get(self, path, **headers):
        return HTTP.get(self.url + path, headers=headers)

    def num_requests(self):
        return self.get("/health").json()["requests"]

    def start(self, **body):
        """A connection that has sent its request and reads nothing."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.sock = socket.socket()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.sock.connect(("127.0.0.1", self.port))
        connection.request("POST", "/v1/audio/speech", json.dumps({"response_format": "pcm"} | body))
        return connection


@contextmanager
def serving(folder, api_key=None, **limits):
    tts = load_pipeline(folder, device="cpu", precision="float32")
    server = uvicorn.Server(uvicorn.Config(create_app(tts, Limits(**limits), api_key), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        served = Served(tts, listener.getsockname()[1])
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield served
        finally:
            served.gate.set()
            served.client.close()
            server.should_exit = True
            thread.join(30)
            assert not thread.is_alive()


@pytest.fixture(scope="module")
def shared(tiny_folder):
    with serving(tiny_folder, max_upload_mb=1) as served:
        yield served


@pytest.fixture
def serve(tiny_folder):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(serving(tiny_folder, **options))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def samples(data):
    return soundfile.read(io.BytesIO(data))[0]


def prompt(seed):
    soundfile.write(file := io.BytesIO(), np.random.default_rng(seed).uniform(-0.5, 0.5, 8000), 8000, format="WAV")
    return file.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "opus", "pcm"])
def test_every_format_whole_and_streamed(shared, name):
    seconds = len(shared.tts(TEXT, seed=0)["audio"]) / 8000
    whole = shared.speak(response_format=name)
    assert int(whole.response.headers["content-length"]) == len(whole.content)
    with shared.client.audio.speech.with_streaming_response.create(
        model="gpt-4o-mini-tts", input=TEXT, voice="coral", response_format=name, speed=1, extra_body={"seed": 0}
    ) as response:
        assert ("content-length" in response.headers) == (name == "flac")
        streamed = b"".join(response.iter_bytes())
    for data in (whole.content, streamed):
        audio, rate = (np.frombuffer(data, "<i2"), 24_000) if name == "pcm" else soundfile.read(io.BytesIO(data))
        assert len(audio) / rate == pytest.approx(seconds, abs=0.2 if name == "mp3" else 0.001)
        assert audio.std() > 0.01


def test_flac_streams_when_asked_by_name(shared):
    streamed = shared.speak(response_format="flac", stream_format="audio")
    assert "content-length" not in streamed.response.headers
    assert streamed.content[42:] == shared.speak(response_format="flac").content[42:]


def test_events_carry_the_same_audio(shared):
    lines = shared.speak(stream_format="sse").text.split("\n\n")
    *deltas, done = [json.loads(line.removeprefix("data: ")) for line in lines if line]
    assert done == {"type": "speech.audio.done"} and len(deltas) > 2
    audio = samples(b"".join(base64.b64decode(delta["audio"]) for delta in deltas))
    np.testing.assert_array_equal(audio, samples(shared.speak().content))


def test_options_reach_the_model_and_the_seed_is_told(shared):
    options = {"guidance_scale": 1, "noise_scale": 0.5, "num_inference_steps": 2}
    answer = shared.speak(seed=None, **options)
    expected = shared.tts(TEXT, seed=int(answer.response.headers["x-seed"]), **options)["audio"]
    np.testing.assert_allclose(samples(answer.content), expected, atol=1e-3)
    assert {"ditar", "tts-1"} < {model.id for model in shared.client.models.list()}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": ""}, "nothing to speak"),
        ({"text": "   "}, "nothing to speak"),
        ({"text": "?!…"}, "nothing to speak"),
        ({"text": "a" * 4097}, "4,096"),
        ({"text": 5}, "input"),
        ({"model": "whisper-1"}, "tts-1"),
        ({"response_format": "aac"}, "'flac'"),
        ({"speed": 1.5}, "one pace"),
        ({"instructions": "Whisper."}, "instructions"),
        ({"best_of": 9}, "from 1 to 8"),
        ({"num_inference_steps": 65}, "from 1 to 64"),
        ({"noise_scale": 2}, "noise_scale"),
        ({"seed": -1}, "seed"),
        ({"seed": True}, "seed"),
        ({"max_patches": 20_000}, "The fields are"),
        ({"voice": "nobody"}, "alloy"),
        ({"voice_text": "Hello."}, "give voice too"),
        ({"voice_audio": "me.wav"}, "base64"),
        ({"voice_audio": encoded(b"no audio")}, "not readable"),
        ({"voice_audio": encoded(bytes(1_000_001))}, "1 MB"),
    ],
)
def test_bad_requests_are_refused_with_the_reason(shared, fields, message):
    with pytest.raises(openai.BadRequestError) as caught:
        shared.speak(**fields)
    assert message in caught.value.body["message"] and caught.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"", 400), (b"[]", 400), (b'{"input": "\\ud800"}', 400), (b"[" * 9999, 400), (bytes(2 * 10**6), 413)],
    ids=["empty", "list", "surrogate", "deep", "huge"],
)
def test_bad_bodies_are_refused(shared, body, status):
    for content in (body, iter([body])):
        response = HTTP.post(f"{shared.url}/v1/audio/speech", content=content)
        assert response.status_code == status and response.json()["error"]["message"]


def test_a_voice_is_never_a_path_or_url(shared, tmp_path, monkeypatch):
    shared.tts.save_voice("anna", prompt(1), PROMPT_TEXT)
    expected = shared.speak(voice="anna").content
    monkeypatch.chdir(tmp_path)
    for name in ("anna", "bob", "bob.wav"):
        (tmp_path / name).write_bytes(prompt(2))
    assert shared.speak(voice={"id": "Anna"}).content == expected != shared.speak().content
    for name in ("bob", "bob.wav", str(tmp_path / "bob.wav"), "../voices/anna", f"{shared.url}/health"):
        with pytest.raises(openai.BadRequestError, match="There is no voice"):
            shared.speak(voice=name, voice_text=PROMPT_TEXT)
    assert shared.get("/v1/audio/voices").json()["voices"][0] == "anna"


def test_other_sites_are_refused(shared):
    assert shared.get("/v1/models", host="site.example").status_code == 403
    assert shared.get("/v1/models", host="localhost.site.example:80").status_code == 403
    for origin in ("https://site.example", "null", "http://127.0.0.1:1"):
        assert shared.get("/v1/models", origin=origin).status_code == 403
    for host in ("localhost:80", "[::1]:80"):
        assert shared.get("/v1/models", host=host, origin=f"http://{host}").status_code == 200


def test_a_key_is_required_if_set(serve):
    served = serve(api_key="secret")
    assert served.speak().content and served.num_requests() == 0
    for headers in ({}, {"authorization": "Bearer secre"}, {"authorization": "Bearer é".encode()}):
        assert served.get("/v1/models", **headers).status_code == 401
    with pytest.raises(openai.AuthenticationError):
        served.client.with_options(api_key="wrong").audio.speech.create(model="tts-1", input=TEXT, voice="alloy")
    with pytest.raises(ValueError, match="empty"):
        create_app(served.tts, api_key="")


def test_concurrent_requests_share_a_batch_and_keep_their_voices(serve):
    served = serve(max_requests=5)
    for seed, name in enumerate(["anna", "bob"]):
        served.tts.save_voice(name, prompt(seed), PROMPT_TEXT)
    requests = [
        ("Fine.", {"voice": "anna"}, {"voice": "anna"}),
        ("The ferry leaves.", {"voice": "bob"}, {"voice": "bob"}),
        ("Oops.", {"voice_audio": encoded(prompt(2)), "voice_text": "Hi."}, {"voice": prompt(2), "voice_text": "Hi."}),
        ("Good night.", {}, {}),
    ]
    served.gate.clear()
    with ThreadPoolExecutor(5) as pool:
        pool.submit(served.speak, "First.")
        wait_until(lambda: served.batches)
        answers = [pool.submit(served.speak, text, **fields) for text, fields, _ in requests]
        wait_until(lambda: served.num_requests() == 5)
        with pytest.raises(openai.RateLimitError, match="limit of 5"):
            served.speak()
        time.sleep(0.5)
        served.gate.set()
    assert max(map(len, served.batches)) > 1
    for answer, (text, _, options) in zip(answers, requests, strict=True):
        expected = served.tts(text, seed=0, **options)["audio"]
        np.testing.assert_allclose(samples(answer.result().content), expected, atol=1e-3)


@pytest.mark.parametrize("stream_format", [None, "audio"])
def test_work_stops_when_the_client_leaves(serve, stream_format):
    served = serve()
    served.gate.clear()
    connection = served.start(input=LONG_TEXT, stream_format=stream_format)
    wait_until(lambda: served.batches)
    connection.close()
    wait_until(lambda: served.num_requests() == 0)
    served.gate.set()
    served.speak("Fine.")
    assert list(map(len, served.batches)) == [1, 1]


def test_a_long_request_lets_others_in(serve):
    served = serve(batch_size=2)
    connection = served.start(input=LONG_TEXT)
    wait_until(lambda: served.batches)
    served.speak("Fine.")
    assert len(served.batches) < 40
    connection.close()


def test_a_stalled_reader_pauses_only_its_own_work_and_is_dropped(serve, monkeypatch):
    monkeypatch.setattr(batcher, "MAX_SECONDS_AHEAD", 1)
    served = serve(client_timeout=3)
    connection = served.start(input=LONG_TEXT, stream_format="audio")
    wait_until(lambda: len(served.batches) > 5)
    assert served.speak("Fine.").content
    wait_until(lambda: served.num_requests() == 0)
    assert len(served.batches) < 25
    with pytest.raises(http.client.IncompleteRead):
        connection.getresponse().read()


def test_a_slow_reader_gets_everything(serve, monkeypatch):
    monkeypatch.setattr(batcher, "MAX_SECONDS_AHEAD", 0.1)
    served, text = serve(), "Go on. " * 15
    connection = served.start(input=text, stream_format="audio", seed=0)
    time.sleep(1)
    assert len(connection.getresponse().read()) == 2 * 3 * len(served.tts(text, seed=0)["audio"])


def test_a_body_that_never_comes_gives_up_its_place(serve):
    connection = http.client.HTTPConnection("127.0.0.1", serve(client_timeout=1).port, timeout=60)
    connection.request("POST", "/v1/audio/speech", headers={"content-length": "10"})
    assert connection.getresponse().status == 408


def test_a_bad_take_is_an_error_or_a_broken_stream(serve):
    served = serve()
    never_stop(served.tts.model, 0.0)
    with pytest.raises(openai.InternalServerError, match="did not stop"):
        served.speak("Fine.")
    with pytest.raises(http.client.IncompleteRead):
        served.start(input="Fine.", stream_format="audio").getresponse().read()
    assert served.speak("Fine.", allow_incomplete=True).response.headers["x-speech-complete"] == "false"


@pytest.mark.parametrize("stream_format", [None, "audio"])
def test_a_failed_batch_spares_the_worker_and_waiting_requests(serve, stream_format):
    served = serve()
    served.tts.selector = Selector(lambda *_: 1 / 0, None, None)
    served.gate.clear()
    with ThreadPoolExecutor(3) as pool:
        answers = []
        for best_of in (1, 2, 1):
            answers.append(pool.submit(served.speak, "Fine.", best_of=best_of, stream_format=stream_format))
            wait_until(lambda: served.batches and served.num_requests() == len(answers))
        served.gate.set()
    assert isinstance(answers[1].exception(), openai.InternalServerError)
    assert answers[0].result().content == answers[2].result().content
    served.tts.selector = Selector(lambda *_: "Fine.", None, None)
    assert served.speak("Fine.", best_of=2).content


def test_the_command_listens_on_loopback_with_its_flags(tiny_folder, monkeypatch):
    calls = []
    monkeypatch.setattr(uvicorn, "run", lambda app, **options: calls.append((app, options)))
    monkeypatch.setenv("DITAR_API_KEY", "secret")
    cli.main(["serve", "--model", str(tiny_folder)])
    [(app, options)] = calls
    assert options["host"] == "127.0.0.1" and app.user_middleware[0].kwargs["api_key"] == "secret"
    with pytest.raises(SystemExit, match="max_requests is 0"):
        cli.main(["serve", "--max_requests", "0"])


def test_the_example_in_the_manual_runs(shared, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "serving.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python")[1].split("```")[0].replace("http://127.0.0.1:8000", shared.url), {})
    assert soundfile.info("whole.mp3").duration > 0.1 and soundfile.info("streamed.wav").duration > 0.1
