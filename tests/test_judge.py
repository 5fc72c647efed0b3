import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models
from transformers import (
    Qwen2AudioConfig,
    Qwen2AudioForConditionalGeneration,
    Qwen2AudioProcessor,
    TokenizersBackend,
    WhisperFeatureExtractor,
)

from ditar_hf.scoring.base import Utterance
from ditar_hf.scoring.judge import Judge, Rating, parse_rating

RATING = Rating(5, 4, 3, 2, 1)
REPLY = json.dumps(vars(RATING))
UTTERANCE = Utterance(np.full(24_000, 0.1, np.float32), 24_000, 'Say "{hi}" [laugh]')


def test_a_reply_may_be_wrapped_in_prose():
    assert parse_rating(f"Here it is:\n```json\n{REPLY}\n```") == RATING
    assert RATING.overall == pytest.approx(1.5 + 1 + 0.15 * 6)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "5 4 3 2 1",
        REPLY[:-1],
        REPLY + REPLY,
        REPLY.replace('"quality": 2, ', ""),
        *(REPLY.replace("2", bad) for bad in ("6", "0", "0.5", '"2"', "true", "NaN", "null", "[2]", '2, "quality": 5')),
    ],
)
def test_a_malformed_reply_is_no_score(reply):
    with pytest.warns(UserWarning, match="gives no score"):
        assert Judge(lambda *_: reply)([UTTERANCE]) == [None]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, len(REPLY)), st.text('{}[]":,.-09e ', max_size=3))
def test_a_damaged_reply_is_refused_or_in_range(place, damage):
    try:
        rating = parse_rating(REPLY[:place] + damage + REPLY[place:])
    except ValueError:
        return
    assert all(0 <= value <= 5 for value in vars(rating).values())


@pytest.fixture
def endpoint():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.headers["Authorization"], body))
            self.send_response(200 if body["model"] == "ears" else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": REPLY}}]}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()


def test_an_endpoint_gets_the_audio_and_only_its_own_key(endpoint, monkeypatch):
    url, requests = endpoint
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-service")
    monkeypatch.setenv("DITAR_JUDGE_API_KEY", "for-the-judge")
    assert Judge("ears", base_url=url)([UTTERANCE]) == [RATING]
    [(authorization, body)] = requests
    audio, prompt = body["messages"][0]["content"]
    assert authorization == "Bearer for-the-judge"
    assert json.dumps(UTTERANCE.text) in prompt["text"]
    assert soundfile.info(io.BytesIO(base64.b64decode(audio["input_audio"]["data"]))).frames == 16_000
    with pytest.raises(OSError, match=r"'nose'.*404"):
        Judge("nose", base_url=url)([UTTERANCE])


def test_a_local_model_hears_the_audio(tmp_path):
    special = ["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"]
    vocabulary = {word: index for index, word in enumerate([REPLY, "?", *special])}
    backend = Tokenizer(models.WordLevel(vocabulary, "?"))
    tokenizer = TokenizersBackend(tokenizer_object=backend, pad_token="?", extra_special_tokens=special)
    Qwen2AudioProcessor(WhisperFeatureExtractor(feature_size=8), tokenizer).save_pretrained(tmp_path)
    audio = {"d_model": 8, "encoder_layers": 1, "encoder_attention_heads": 1, "encoder_ffn_dim": 8, "num_mel_bins": 8}
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    text |= {"model_type": "qwen2", "intermediate_size": 8, "vocab_size": len(vocabulary)}
    model = Qwen2AudioForConditionalGeneration(
        Qwen2AudioConfig(audio_config=audio, text_config=text, audio_token_index=2)
    )
    model.get_output_embeddings().weight.data.zero_()  # Every logit ties, so it says token 0, and ends there.
    model.generation_config.eos_token_id = 0
    model.save_pretrained(tmp_path)
    judge, inputs = Judge(str(tmp_path)), []
    judge._local[1].register_forward_pre_hook(
        lambda _, __, kwargs: inputs.append(kwargs["input_ids"]), with_kwargs=True
    )
    assert judge([UTTERANCE]) == [RATING]
    assert (inputs[0] == vocabulary["<|AUDIO|>"]).sum() == 25  # One second.
