"""Measures the speed of decoding under a JSON schema against that of free decoding, through the server.

Each constrained request is paired with a free one of the same prompt, sampling and number of tokens, and rounds of the
two alternate. The time runs from the request to its whole reply. Run it on an idle machine.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

import jsonschema
from inputs import ROOT
from installing import checkpoint
from server_process import Server

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
TARGET = 0.95
TRADES = ["baker", "pilot", "nurse", "miner", "judge", "actor", "tailor", "farmer"]


def people(text: dict[str, Any]) -> dict[str, Any]:
    fields = {
        "name": text,
        "age": {"type": "integer"},
        "role": {"enum": ["owner", "apprentice", "customer"]},
        "skills": {"type": "array", "items": text},
        "retired": {"type": "boolean"},
        "story": text,
    }
    person = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    listed = {"type": "array", "items": person, "minItems": 2}
    return {"type": "object", "properties": {"people": listed}, "required": ["people"], "additionalProperties": False}


# Strings with a limit are the slow case of masks.
SCHEMAS = {"plain": people({"type": "string"}), "maxLength": people({"type": "string", "maxLength": 60})}


def ask(server: Server, client: int, **fields: Any) -> int:
    """The tokens of the answer."""
    question = f"Make up some people who work with a {TRADES[client % len(TRADES)]}. Answer in JSON."
    body = {"messages": [{"role": "user", "content": question}], "temperature": 1, "seed": client}
    reply = server.http.post("/v1/chat/completions", json=body | fields).raise_for_status().json()
    if "response_format" in fields and reply["choices"][0]["finish_reason"] == "stop":
        answer = json.loads(reply["choices"][0]["message"]["content"])
        jsonschema.validate(answer, fields["response_format"]["json_schema"]["schema"])
    return int(reply["usage"]["completion_tokens"])


def run(server: Server, requests: list[dict[str, Any]]) -> tuple[list[int], float]:
    """The tokens of each answer, and the tokens a second of all."""
    with ThreadPoolExecutor(len(requests)) as pool:
        start = time.perf_counter()
        tokens = list(pool.map(lambda client: ask(server, client, **requests[client]), range(len(requests))))
        return tokens, sum(tokens) / (time.perf_counter() - start)


def compare(server: Server, schema: Any, clients: int, max_tokens: int, rounds: int) -> tuple[float, float, float]:
    """The median speeds, free and constrained, and the median of their ratios. The schema has been compiled before."""
    form = {"type": "json_schema", "json_schema": {"name": "people", "schema": schema}}
    constrained = [{"response_format": form, "max_tokens": max_tokens}] * clients
    tokens, _ = run(server, constrained)
    free = [{"max_tokens": count, "ignore_eos": True} for count in tokens]
    speeds = [(run(server, free)[1], run(server, constrained)[1]) for _ in range(rounds)]
    return median(a for a, _ in speeds), median(b for _, b in speeds), median(b / a for a, b in speeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, default=ROOT / "build/bin/engine", help="(default: build/bin/engine)")
    parser.add_argument("--models", nargs="+", default=MODELS, help=f"names or folders (default: {' '.join(MODELS)})")
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 16], help="(default: 1 16)")
    parser.add_argument("--schemas", nargs="+", choices=SCHEMAS, default=list(SCHEMAS), help="(default: all)")
    parser.add_argument("--max-tokens", type=int, default=96, help="(default: 96)")
    parser.add_argument("--rounds", type=int, default=3, help="(default: 3)")
    options = parser.parse_args()

    print(f"| Model | Schema | Clients | Free, tokens/s | Constrained | Ratio | {TARGET:.0%} |\n{'|---' * 7}|")
    for model in options.models:
        # A constrained answer has no drafts, so neither has the free one.
        flags = ["--max-model-len", 2048, "--speculative-config", "method=none"]
        server = Server(ROOT / "build", model if Path(model).is_dir() else checkpoint(model), *flags)
        server.command[0] = str(options.engine)
        with server:
            for name in options.schemas:
                for clients in options.clients:
                    free, held, ratio = compare(server, SCHEMAS[name], clients, options.max_tokens, options.rounds)
                    figures = f"{free:.1f} | {held:.1f} | {ratio:.1%} | {'met' if ratio >= TARGET else 'missed'}"
                    print(f"| {Path(model).name} | {name} | {clients} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
