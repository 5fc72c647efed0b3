"""`ditar serve` under load: one client against eight, then a mix of good, bad and abandoned requests.

Flags that are not listed here go to the server, such as --model and --precision.
"""

import argparse
import http.client
import json
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

import openai
import psutil

CLIENTS = 8
PCM_BYTES_PER_SECOND = 48_000
TEXTS = (
    "Well [sigh] the ferry leaves before sunrise.",
    "Please water the ferns tonight [yawn] and lock the door.",
    "I never thought that it would work [laugh] but it did.",
    "The train was late again, so we walked home.",
    "[gasp] Somebody has moved all of the chairs.",
    "We can talk about it [cough] in the morning.",
    "Her brother keeps bees behind the old mill.",
    "[throat clearing] The meeting will begin in a minute.",
)
BAD_FIELDS = ({"input": "?!"}, {"input": "a" * 5000}, {"voice": "me.wav"}, {"speed": 3}, {"voice_audio": "AAAA"})


@contextmanager
def serving(flags: list[str]) -> Iterator[tuple[openai.OpenAI, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "ditar_hf", "serve", "--port", str(port), "--api_key", "benchmark", *flags]
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="benchmark", max_retries=0)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while health(client) is None:
                if server.poll() is not None:
                    sys.exit("The server did not start.")
                time.sleep(0.5)
            yield client, psutil.Process(server.pid)
        finally:
            server.terminate()


def health(client: openai.OpenAI) -> object:
    with suppress(openai.APIConnectionError):
        return client.get(str(client.base_url.join("/health")), cast_to=object)
    return None


def speak(client: openai.OpenAI, index: int, **fields: object) -> bytes:
    """Bad takes are allowed, so that the figures are the server's and not the checkpoint's."""
    extra = {"seed": index, "allow_incomplete": True, "response_format": "pcm"} | fields
    return client.audio.speech.create(
        model="tts-1", voice="alloy", input=TEXTS[index % len(TEXTS)], extra_body=extra
    ).content


def throughput(client: openai.OpenAI, num_clients: int, num_requests: int) -> float:
    """Seconds of audio for each second that passes. Every call speaks the same texts with the same seeds."""
    start = time.perf_counter()
    with ThreadPoolExecutor(num_clients) as pool:
        num_bytes = sum(map(len, pool.map(partial(speak, client), range(num_requests))))
    return num_bytes / PCM_BYTES_PER_SECOND / (time.perf_counter() - start)


def abandon(client: openai.OpenAI, rng: random.Random) -> None:
    """Ask for a long text, and leave after its first bytes or before any."""
    body = {"input": " ".join(TEXTS * 8), "stream_format": rng.choice([None, "audio"]), "response_format": "wav"}
    with closing(http.client.HTTPConnection(client.base_url.host, client.base_url.port)) as connection:
        connection.request("POST", "/v1/audio/speech", json.dumps(body), {"Authorization": f"Bearer {client.api_key}"})
        if body["stream_format"]:
            with connection.getresponse() as response:
                response.read(100)
        else:
            time.sleep(rng.uniform(0, 0.3))


def mixed_request(client: openai.OpenAI, index: int) -> str:
    rng = random.Random(index)
    kind = rng.choice(["good", "good", "bad", "abandoned"])
    if kind == "abandoned":
        abandon(client, rng)
        return kind
    good = {
        "response_format": rng.choice(["wav", "flac", "mp3", "opus", "pcm"]),
        "stream_format": rng.choice([None, "audio", "sse"]),
    }
    fields = good if kind == "good" else rng.choice(BAD_FIELDS)
    try:
        return f"{kind}: {'audio' if speak(client, index, **fields) else 'empty'}"
    except openai.APIError as error:
        return f"{kind}: {type(error).__name__}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--requests", type=int, default=48, help="for each throughput figure")
    parser.add_argument("--mixed_requests", type=int, default=500)
    args, flags = parser.parse_known_args()
    with serving(flags) as (client, server):
        throughput(client, CLIENTS, 2 * CLIENTS)
        one, many = (throughput(client, count, args.requests) for count in (1, CLIENTS))
        print(f"Seconds of audio a second: 1 client {one:.1f}, {CLIENTS} clients {many:.1f} ({many / one:.2f} times)")
        outcomes, memory = Counter[str](), [server.memory_info().rss]
        with ThreadPoolExecutor(CLIENTS) as pool:
            for count, outcome in enumerate(pool.map(partial(mixed_request, client), range(args.mixed_requests)), 1):
                outcomes[outcome] += 1
                memory += [server.memory_info().rss] if count % 100 == 0 or count == args.mixed_requests else []
        print("Outcomes:", dict(sorted(outcomes.items())))
        print("Resident MB, before and after each 100 requests:", *(round(size / 1e6) for size in memory))
        print(f"Afterwards: {len(speak(client, 0)) / PCM_BYTES_PER_SECOND:.1f} s of audio, and {health(client)}")


if __name__ == "__main__":
    main()
