"""Five published models on demand, and a random mix of requests for them."""

import asyncio
import random
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from typing import Any

import deployments
import huggingface_hub
import pictures
import sounds
from async_http import CHAT, COMPLETIONS, TRANSCRIPTIONS, ask, post, question, upload
from catalogue import Entry
from crowd import HANG_SECONDS, judge
from http_reply import BadReply

# Whatever decides an answer is set, so that no budget can change it.
MODELS: dict[str, dict[str, Any]] = {
    "chat": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "max_model_len": 1024},
    "gpt2": {"model": "openai-community/gpt2", "max_model_len": 1024},
    "vision": {
        "model": "HuggingFaceTB/SmolVLM-256M-Instruct",
        "quantization": "int8",
        "max_model_len": 1024,
        "max_image_pixels": 1_000_000,
        "mm_processor_kwargs": {"size": {"longest_edge": 512}},
    },
    "speech": {"model": "openai/whisper-base"},
    "embedder": {"model": "intfloat/e5-small-v2"},
}
SENTENCES = (
    "The harbour was full of ships that morning.",
    "Every bridge in the town is older than the railway.",
    "She counted the lamps along the river twice.",
)


def download_models() -> dict[str, dict[str, Any]]:
    patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
    return {
        name: entry | {"model": huggingface_hub.snapshot_download(entry["model"], allow_patterns=patterns)}
        for name, entry in MODELS.items()
    }


def write_deployment(folder: Path, models: dict[str, dict[str, Any]], **keys: Any) -> Path:
    (folder / "spool").mkdir(exist_ok=True)
    return deployments.write(folder / "swaps.yaml", models, threads=2, spool_dir=folder / "spool", **keys)


def make_catalogue(folder: Path) -> list[Entry]:
    """The kind of each is the name of its model."""
    entries = []
    for seed, sentence in enumerate(SENTENCES):
        answer = {"seed": seed, "max_tokens": 12, "stream": seed == 1}
        picture = pictures.saved(pictures.noise(200 + 100 * seed, 150, seed))
        clip = sounds.write(folder / "clip.wav", sounds.speak(sentence, folder)).read_bytes()
        requests = {
            "chat": post(CHAT, model="chat", messages=question(f"Explain: {sentence}"), logprobs=True, **answer),
            "gpt2": post(COMPLETIONS, model="gpt2", prompt=sentence, logprobs=2, **answer),
            "vision": post(CHAT, model="vision", messages=question("What is this?", picture), logprobs=True, **answer),
            "speech": upload(TRANSCRIPTIONS, clip, model="speech", response_format="verbose_json", seed=seed),
            "embedder": post("/v1/embeddings", model="embedder", input=SENTENCES[: seed + 1]),
        }
        entries += [Entry(name, request) for name, request in requests.items()]
    return entries


class Mix:
    """Requests come at random times. One that is refused as busy has failed."""

    def __init__(self, port: int, catalogue: list[Entry]) -> None:
        self.port = port
        self.catalogue = catalogue
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.failures: Counter[str] = Counter()

    async def visit(self, entry: Entry) -> None:
        start = time.monotonic()
        try:
            async with asyncio.timeout(HANG_SECONDS):
                busy = judge(entry, await ask(self.port, entry.request))
            if busy:
                raise BadReply(busy.refusal())
            self.seconds[entry.kind].append(time.monotonic() - start)
        except (BadReply, OSError, ValueError) as error:
            self.failures[f"{entry.kind}: {type(error).__name__}: {error}"] += 1

    async def run(self, seconds: float, rate: float, seed: int) -> None:
        chance = random.Random(seed)
        end = time.monotonic() + seconds
        async with asyncio.TaskGroup() as visits:
            while time.monotonic() < end:
                visits.create_task(self.visit(chance.choice(self.catalogue)))
                await asyncio.sleep(min(chance.expovariate(rate), end - time.monotonic()))

    def report(self, live_models: list[dict[str, Any]]) -> list[str]:
        """Prints a table, and returns what went wrong."""
        print(f"\n{'model':12}{'right':>8}{'loads':>8}{'median s':>10}{'longest s':>11}")
        for model in live_models:
            times = self.seconds[model["name"]]
            waits = f"{median(times):10.2f}{max(times):11.2f}" if times else ""
            print(f"{model['name']:12}{len(times):8}{model['loads']:8}{waits}")
        failures = [f"{count} x {failure}" for failure, count in self.failures.most_common(20)]
        if max(model["loads"] for model in live_models) < 2:
            failures.append("no model was loaded twice: the run was too short to show anything")
        return failures + [f"{name}: never answered" for name, times in self.seconds.items() if not times]
