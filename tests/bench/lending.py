"""Serves one model twice in one budget, and floods one of the two.

It measures how many tokens of KV cache the busy one holds, and how long the other waits for a first token: with one
pool, and with each KV cache fixed at its floor. Run it on an idle machine.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from async_http import COMPLETIONS, post
from inputs import ROOT
from installing import checkpoint
from server_load import call, sent
from server_process import Server, wait_for

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT_TOKENS = 2048
BUSY_PROMPT_TOKENS = 256
WAKING_PROMPT_TOKENS = 200
FULL = 0.85  # Of what the busy model may hold.

CHANCE = random.Random(0)  # No prompt comes twice, so no cache helps.


def completion(model: str, prompt_tokens: int, max_tokens: int) -> bytes:
    prompt = CHANCE.choices(range(20, 256), k=prompt_tokens)
    return post(COMPLETIONS, model=model, prompt=prompt, max_tokens=max_tokens, ignore_eos=True)


def first_token_ms(server: Server) -> float:
    start = time.monotonic()
    reply = call(server, completion("waking", WAKING_PROMPT_TOKENS, 1))
    assert reply.status == 200, reply
    return 1000 * (time.monotonic() - start)


def floor_bytes(report: dict[str, Any]) -> int:
    items = report["devices"][0]["items"] if report["devices"] else report["host"]["items"]
    return int(next(item["bytes"] for item in items if (item["name"], item.get("model")) == ("K/V pages", "busy")))


def measure(title: str, server: Server, wakings: int) -> None:
    report = server.memory()
    plan = report["models"][0]
    most_tokens = plan.get("max_kv_cache_tokens", plan["kv_cache_tokens"])
    held = [0]

    def is_full() -> bool:
        now = server.memory()["live"]["models"][0]
        share = now["kv_cache"]["held_bytes"] / floor_bytes(report) if "kv_cache" in now else now["kv_cache_usage"]
        held.append(round(share * plan["kv_cache_tokens"]))
        return bool(held[-1] >= FULL * most_tokens)

    alone = [first_token_ms(server) for _ in range(wakings)]
    beside = []
    clients = most_tokens // BUSY_PROMPT_TOKENS + 2
    flood = [completion("busy", BUSY_PROMPT_TOKENS, CONTEXT_TOKENS - BUSY_PROMPT_TOKENS) for _ in range(clients)]
    with sent(server, flood):
        for _ in range(wakings):
            wait_for(is_full, "the busy model to fill its KV cache")
            time.sleep(CHANCE.random())
            is_full()
            beside.append(first_token_ms(server))
    cells = [title, plan["kv_cache_tokens"], max(held), *map(round, (median(alone), median(beside), max(beside)))]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, default=ROOT / "build/bin/engine", help="(default: build/bin/engine)")
    parser.add_argument("--baseline", type=Path, help="another build, to run in place of the one with fixed sizes")
    parser.add_argument("--model", default=MODEL, help=f"a name or a folder (default: {MODEL})")
    parser.add_argument("--host-memory", default="560MiB", help="(default: 560MiB)")
    parser.add_argument("--wakings", type=int, default=7, help="(default: 7)")
    options = parser.parse_args()
    folder = Path(options.model).resolve() if Path(options.model).is_dir() else checkpoint(options.model)

    print("| KV cache | Planned tokens | Most held | First token alone, ms | Beside the flood, ms | At worst, ms |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory(prefix="lending-") as scratch:
        config = Path(scratch, "lending.yaml")
        entries = [{"model": str(folder), "served-model-name": name} for name in ("busy", "waking")]
        config.write_text(json.dumps({"models": entries, "max-model-len": CONTEXT_TOKENS, "quantization": "int8"}))

        def serve(engine: Path, *arguments: object) -> Server:
            server = Server(ROOT / "build", "--config", config, "--host-memory", options.host_memory, *arguments)
            server.command[0] = str(engine)
            return server

        with serve(options.engine) as server:
            measure("One pool", server, options.wakings)
            fixed = ("--kv-cache-memory-bytes", floor_bytes(server.memory()))
        with serve(options.baseline) if options.baseline else serve(options.engine, *fixed) as server:
            measure("The baseline" if options.baseline else "Fixed sizes", server, options.wakings)


if __name__ == "__main__":
    main()
