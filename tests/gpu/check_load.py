"""A server that has the whole card, under the loads that make other engines run out of memory."""

import json
import random
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NamedTuple

from gpu_findings import Broke, Finding, Findings, judged, unfinished
from gpu_machine import Machine, Run
from real_sizes import folder_of, title_of


class Size(NamedTuple):
    context: int
    sequences: int
    step_tokens: int
    scored_tokens: int
    new_tokens: int


REAL = Size(context=8192, sequences=1024, step_tokens=65536, scored_tokens=400, new_tokens=64)
TINY = Size(context=12, sequences=4, step_tokens=24, scored_tokens=2, new_tokens=2)
MODELS = ["Qwen3-0.6B", "Llama-3-8B"]


def requests_for(size: Size) -> list[dict[str, Any]]:
    numbers = random.Random(0)

    def ask(prompts: int, tokens: int, **fields: object) -> dict[str, Any]:
        batch = [list(numbers.randbytes(tokens)) for _ in range(prompts)]
        return {"prompt": batch, "max_tokens": size.new_tokens, "ignore_eos": True, **fields}

    quarter, short = size.sequences // 4, size.context // 64 + 1
    return [
        ask(size.step_tokens // size.context, size.context - size.new_tokens),
        ask(10, size.scored_tokens, max_tokens=1, prompt_logprobs=1),
        ask(quarter, short, temperature=0),
        ask(quarter, short, top_k=50, top_p=0.9, logprobs=5),
        ask(quarter, short, min_p=0.1, repetition_penalty=1.2, presence_penalty=1),
        ask(max(quarter // 4, 1), short, n=4),
    ]


def call(machine: Machine, port: int, path: str, body: object = None) -> Any:
    connection = HTTPConnection("127.0.0.1", port, timeout=machine.seconds_left() + 1)
    try:
        text = json.dumps(body) if body else None
        connection.request("POST" if body else "GET", path, text, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        if reply.status != 200:
            raise Broke(f"{path} answered {reply.status}: {reply.read(400).decode(errors='replace')}")
        return json.load(reply)
    except (OSError, HTTPException) as error:
        raise Broke(f"{path}: {error}") from error
    finally:
        connection.close()


def used_mib(machine: Machine) -> int:
    """Of all GPUs and all processes: in a container, the driver does not know a process by its own id."""
    if machine.is_simulated:
        return 0
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, re.findall(r"\d+", subprocess.check_output(query, text=True))))


def port_when_ready(machine: Machine, server: subprocess.Popen[str], log: Path) -> int | None:
    while server.poll() is None and machine.seconds_left():
        if found := re.search(r"ready on http://\S+:(\d+)\n", log.read_text()):
            return int(found[1])
        time.sleep(0.05)
    return None


def carry_load(machine: Machine, port: int, size: Size) -> tuple[bool, str]:
    requests = requests_for(size)
    when_ready = most = used_mib(machine)
    start = time.monotonic()
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = [pool.submit(call, machine, port, "/v1/completions", request) for request in requests]
        while wait(replies, timeout=0.2).not_done:
            most = max(most, used_mib(machine))
    seconds = time.monotonic() - start
    most = max(most, used_mib(machine))
    usages = [reply.result()["usage"] for reply in replies]
    asked = [len(each["prompt"]) * each.get("n", 1) * each["max_tokens"] for each in requests]
    memory = call(machine, port, "/memory")
    host_peak, host_plan = memory["live"]["peak_resident_bytes"], memory["host"]["planned_bytes"]
    gpu = memory["devices"][0]
    is_good = [usage["completion_tokens"] for usage in usages] == asked and most == when_ready
    return is_good and gpu["measured_bytes"] <= gpu["planned_bytes"] and host_peak <= host_plan, (
        f"{sum(usage['prompt_tokens'] for usage in usages):,} tokens in and "
        f"{sum(usage['completion_tokens'] for usage in usages):,} of {sum(asked):,} out in {seconds:.1f} s; "
        f"GPU {gpu['measured_bytes'] >> 20} MiB of {gpu['planned_bytes'] >> 20} planned, "
        f"{most - when_ready} more under load; host {host_peak >> 20} MiB of {host_plan >> 20}"
    )


def check_load(machine: Machine) -> Findings:
    """a server at --gpu-memory-utilization 1 takes nothing after "ready" (the GPUs must be otherwise idle)"""
    if not machine.is_simulated and not shutil.which("nvidia-smi"):
        yield Finding("skipped", "the load", "there is no nvidia-smi")
        return
    size, models = (TINY, MODELS[:1]) if machine.is_simulated else (REAL, MODELS)
    flags = ["--max-model-len", size.context, "--max-num-seqs", size.sequences]
    flags += ["--max-num-batched-tokens", size.step_tokens]
    for model in models:
        subject = f"{title_of(machine, model)}, {' '.join(map(str, flags))}"
        if not machine.seconds_left():
            yield Finding("skipped", subject, "out of time")
            continue
        how = ["--device", "cuda", "--load-format", "dummy", "--gpu-memory-utilization", 1, "--port", 0]
        log = machine.scratch / "server.log"
        with machine.started("engine", "serve", folder_of(machine, model), *how, *flags, log=log) as server:
            if (port := port_when_ready(machine, server, log)) is None:
                yield unfinished(subject, Run(server.poll(), "", log.read_text() or "it said nothing"))
                continue
            try:
                is_good, detail = carry_load(machine, port, size)
            except Broke as error:
                is_good, detail = False, f"{error}\n{Run(server.poll(), '', log.read_text()).last_lines()}"
            yield judged(is_good, subject, detail)
