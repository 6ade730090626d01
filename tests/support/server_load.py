"""Work that lasts as long as a test needs it to, and the counters that show what a server does with it."""

import asyncio
import io
import socket
import wave
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pictures
import sounds
from async_http import CHAT, COMPLETIONS, TRANSCRIPTIONS, ask, post, question, upload
from http_reply import Reply
from prometheus_client.parser import text_string_to_metric_families
from server_process import Server, wait_for

LONG_CONTEXT = 1 << 17


def make_slow_models(folder: Path, text: Path, speech: Path) -> dict[str, dict[str, Any]]:
    """Entries for `deployments.write`. Their steps are short, but `endless` keeps each of them busy for minutes."""
    import random_vision_models
    import reciter

    vision = random_vision_models.make(
        folder / "vision",
        processor={"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 256}},
        scale_factor=16,
        vision_config={"image_size": 256, "patch_size": 4},
        text_config={"max_position_embeddings": 16384},
    )
    long_text = reciter.variant(text, folder / "text", config={"max_position_embeddings": LONG_CONTEXT})
    return {
        "text": {"model": long_text, "max_model_len": LONG_CONTEXT, "kv_cache_memory_bytes": "48MiB"},
        "vision": {"model": vision, "max_model_len": 16384, "kv_cache_memory_bytes": "8MiB"},
        "speech": {"model": speech},
    }


def recording(seconds: int) -> bytes:
    """A WAV file of 4 kB a second."""
    tune = (sounds.music(4)[::4] * 127 + 128).astype("u1").tobytes()
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 1, sounds.RATE // 4, 0, "NONE", ""))
        writer.writeframes(tune * (seconds // 4))
    return file.getvalue()


def endless(model: str, **fields: Any) -> bytes:
    """A request that keeps the text model decoding, or one of the others at its encoder."""
    if model == "speech":
        return upload(TRANSCRIPTIONS, recording(3600), model=model, **fields)
    if model == "vision":
        images = [pictures.saved(pictures.noise(32, 32, seed)) for seed in range(4)]
        return post(CHAT, model=model, messages=question("And these?", *images), **fields)
    return post(COMPLETIONS, **{"model": model, "prompt": "a", "max_tokens": 100_000, "ignore_eos": True} | fields)


def brief(model: str) -> bytes:
    if model == "speech":
        return upload(TRANSCRIPTIONS, recording(4), model=model, seed=1)
    images = [pictures.saved(pictures.noise(400, 20))] if model == "vision" else []
    return post(CHAT, model=model, messages=question("Hello", *images), temperature=0, max_tokens=4, logprobs=True)


def call(server: Server, request: bytes) -> Reply:
    return asyncio.run(ask(server.port, request))


@contextmanager
def sent(server: Server, requests: Iterable[bytes]) -> Iterator[list[socket.socket]]:
    """Sends each on a connection of its own, and reads nothing. Leaving the block closes them."""
    with ExitStack() as stack:
        connections = []
        for request in requests:
            connections.append(stack.enter_context(server.connect()))
            connections[-1].sendall(request)
        yield connections


def reply_on(connection: socket.socket) -> Reply:
    received = bytearray()
    try:
        while part := connection.recv(1 << 16):
            received += part
    except ConnectionResetError:
        pass  # It matters only if it cut the reply.
    return Reply.parse(bytes(received))


def samples(server: Server) -> list[Any]:
    text = server.http.get("/metrics").raise_for_status().text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def count(server: Server, name: str, model: str) -> float:
    """One of vLLM's metrics, summed over its other labels."""
    found = [
        one.value for one in samples(server) if (one.name, one.labels.get("model_name")) == (f"vllm:{name}", model)
    ]
    assert found, f"there is no metric {name} of {model}"
    return sum(found)


def load_of(server: Server, model: str) -> tuple[int, int]:
    """The requests that run, and those that wait."""
    (state,) = [one for one in server.memory()["live"]["models"] if one["name"] == model]
    return state["running"], state["waiting"]


def wait_for_load(server: Server, model: str, running: int, waiting: int = 0) -> None:
    wait_for(lambda: load_of(server, model) == (running, waiting), f"{running} running and {waiting} waiting")


def reserved_bytes(server: Server, model: str | None = None) -> int:
    """In the ledgers of one model, or else in those that all share."""
    return sum(one["reserved_bytes"] for one in server.memory()["live"]["ledgers"] if one.get("model") == model)
