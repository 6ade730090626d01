"""Plimsoll, through its command."""

import functools
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import accuracy
import inputs
import processes
from contender import Contender, time_chat, time_crowd, time_photo, time_transcription
from installing import checkpoint
from results import Measurement
from work import Chat, Crowd, Photo, Speech, Text, Weights


def model_flags(model: str, weights: Weights, threads: int) -> list[object]:
    quantization = "none" if weights == "16 bits" else weights
    return ["--model", checkpoint(model), "--quantization", quantization, "--threads", threads]


@functools.cache
def perplexity(engine: Path, model: str, weights: Weights, threads: int) -> str:
    context = ["--max-model-len", 2 * accuracy.CHUNK_TOKENS]
    request = {"prompt": accuracy.chunks(model), "echo": True, "logprobs": 0, "max_tokens": 0}
    with processes.serving(engine, "serve", *model_flags(model, weights, threads), *context) as server:
        choices = server.http.post("/v1/completions", json=request).raise_for_status().json()["choices"]
    return accuracy.perplexity([choice["logprobs"]["token_logprobs"] for choice in choices])


NO_LOOKUP = ["--speculative-config", "method=none"]


class Plimsoll(Contender):
    def __init__(self, threads: int, engine: Path, looks_up: bool = True) -> None:
        """Only a chat looks up. The other work is set beside peers that do not, and is made up or may repeat itself."""
        super().__init__(threads)
        self.looks_up = looks_up
        self.engine = engine
        self._report = functools.cache(self._bench)

    def speech(self, work: Speech) -> Measurement:
        task = [self.engine, "--task", "transcription", *model_flags(work.model, "int8", self.threads)]
        budget = ["--host-memory", work.budget_bytes] if work.budget_bytes else []

        def command(output: Path, files: list[Path]) -> list[object]:
            return [*task, "--language", "en", *budget, "--output-dir", output, *files]

        return time_transcription(work, checkpoint(work.model), command)

    def text(self, work: Text) -> Measurement:
        report, peak_bytes = self._report(work.model, work.weights, work.prompt_tokens, work.steps, work.iterations)
        (phase,) = (phase for phase in report["phases"] if phase["name"] == work.phase)
        if phase["tokens"] != work.tokens:
            raise processes.Failure(f"engine bench ran {phase['tokens']} tokens, and not {work.tokens}")
        score = perplexity(self.engine, work.model, work.weights, self.threads)
        return Measurement(phase["seconds"], peak_bytes, score, ops=phase["ops"])

    def _bench(self, model: str, weights: Weights, prompt_tokens: int, steps: int, iterations: int) -> tuple[Any, int]:
        """The peak is taken from outside, as the peers' is."""
        sizes = ["--input-len", prompt_tokens, "--output-len", steps, "--num-iters", iterations]
        run = processes.run(self.engine, "bench", *model_flags(model, weights, self.threads), *sizes, "--json")
        return json.loads(run.out), run.peak_bytes

    def crowd(self, work: Crowd) -> Measurement:
        command = [self.engine, "serve", *model_flags(work.model, "int8", self.threads), "--no-enable-prefix-caching"]
        slots = ["--max-num-seqs", work.clients, "--max-model-len", 2 * work.prompt_tokens]
        with processes.serving(*command, *slots, *NO_LOOKUP) as server:
            measured = time_crowd(work, server)
        return replace(measured, accuracy=perplexity(self.engine, work.model, "int8", self.threads))

    def chat(self, work: Chat) -> Measurement:
        command = [self.engine, "serve", *model_flags(work.model, "int8", self.threads), "--max-model-len", 1024]
        with processes.serving(*command, "--max-num-seqs", 1, *([] if self.looks_up else NO_LOOKUP)) as server:
            return time_chat(work, server)

    def photo(self, work: Photo) -> Measurement:
        task = [self.engine, "--task", "generate", *model_flags(work.model, "int8", self.threads)]
        question = ["--image", inputs.PHOTO, "--prompt", work.question]
        options = ["--temperature", 0, "--max-tokens", work.max_tokens, *NO_LOOKUP]
        return time_photo([checkpoint(work.model)], [*task, *question, *options])
