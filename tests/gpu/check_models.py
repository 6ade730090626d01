"""Random checkpoints, on one GPU and on several, against the CPU. It needs only Python's own library."""

import json
import math
import random
import struct
import subprocess
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from generation import Answer, Chat, Request, Score, answer_of, fields_of
from gpu_findings import Broke, Finding, Findings, judged
from gpu_machine import Machine, Run
from real_sizes import MODELS, folder_of

# Those of tests/support/gpu_scores.py, which gives the reasons. bf16 has three bits fewer than f16.
LOGPROB_BOUND = 0.04
BF16_LOGPROB_BOUND = 8 * LOGPROB_BOUND
LOGIT_BOUND = 5e-3
LIMITS = {"max_model_len": 256, "max_num_seqs": 4, "max_num_batched_tokens": 64}
REAL_SIZE_OPTIONS = {"max_model_len": 1024, "max_num_batched_tokens": 1024, "load_format": "dummy"}


def finished(run: Run) -> Run:
    if run.code != 0:
        raise Broke(run.last_lines())
    return run


def requests_for(machine: Machine, takes_images: bool, is_real_size: bool) -> list[Request]:
    """Scores are from before the bias, so both devices take one path, whatever is a near tie."""
    steered: dict[str, Any] = {"temperature": 0, "logit_bias": {70: 100}, "logprobs": 20, "prompt_logprobs": 20}
    if takes_images:
        chat = Chat([{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "?"}]}])
        return [Request(chat, [machine.models / "picture.png"], max_tokens=3, **steered)]
    lengths = [5, 1] if machine.is_simulated else [150, 37, 1]
    lengths += [700] if is_real_size else []
    return [
        Request(list(random.Random(n).randbytes(n)), max_tokens=3 + 2 * i, **steered) for i, n in enumerate(lengths)
    ]


@cache
def scores(machine: Machine, model: str, takes_images: bool, gpus: int, offload_gb: float = 0) -> list[list[Score]]:
    on_gpus = {"device": "cuda", "tensor_parallel_size": gpus, "cpu_offload_gb": offload_gb}
    options = LIMITS | (on_gpus if gpus else {"device": "cpu"})
    is_real_size = model in MODELS
    options |= REAL_SIZE_OPTIONS if is_real_size else {}
    requests = requests_for(machine, takes_images, is_real_size)
    job = {
        "model": str(folder_of(machine, model) if is_real_size else machine.models / model),
        "options": [(key, str(value)) for key, value in options.items()],
        "together": True,
        "requests": [fields_of(request, str(machine.scratch)) for request in requests],
    }
    run = finished(machine.program("generate_probe", stdin=json.dumps(job)))
    answers: list[Answer] = [answer_of(json.loads(line)) for line in run.out.rstrip("\n").split("\n")[1:]]
    if errors := [answer.error.message for answer in answers if answer.error]:
        raise Broke(errors[0])
    return [row for answer in answers for row in answer.prompt_logprobs + answer.choices[0].logprobs]


def compare_text(
    machine: Machine,
    gpus: int,
    model: str,
    reference: str = "",
    takes_images: bool = False,
    bound: float = LOGPROB_BOUND,
    offload_gb: float = 0,
) -> tuple[bool, str]:
    differences = []
    expected_rows, rows = (
        scores(machine, reference or model, takes_images, 0),
        scores(machine, model, takes_images, gpus, offload_gb),
    )
    if list(map(len, rows)) != list(map(len, expected_rows)):
        return False, "the GPU gave another number of scores than the CPU"
    for row, expected in zip(rows, expected_rows, strict=True):
        known = {score.token: score.logprob for score in expected}
        differences += [abs(score.logprob - known[score.token]) for score in row if score.token in known]
        differences += [abs(ours.logprob - theirs.logprob) for ours, theirs in zip(row, expected, strict=True)]
    detail = f"log-probabilities differ by up to {max(differences):.4f} (bound {bound})"
    return all(difference < bound for difference in differences), detail


@cache
def speech_logits(machine: Machine, gpus: int) -> list[float]:
    """From the records of tests/plugins/whisper/model_probe.cpp."""
    trace = machine.scratch / "trace"
    flags = ["--task", "transcription", "--model", machine.models / "whisper", "--no-temperature-fallback"]
    flags += ["--max-num-seqs", 2, *(["--device", "cuda", "-tp", gpus] if gpus else ["--device", "cpu"])]
    finished(machine.program("model_probe", trace, *flags, machine.models / "clip.wav"))
    logits: list[float] = []
    with trace.open("rb") as file:
        while header := file.read(12):
            letter, rows, width = struct.unpack("<3i", header)
            values = struct.unpack(f"<{rows * width}f", file.read(4 * rows * width))
            logits += values if chr(letter) == "L" else ()
    return logits


def compare_speech(machine: Machine, gpus: int) -> tuple[bool, str]:
    expected, logits = speech_logits(machine, 0), speech_logits(machine, gpus)
    if len(logits) != len(expected):
        return False, "the GPU took another number of steps than the CPU"
    error = math.dist(logits, expected) / math.hypot(*expected)
    return error < LOGIT_BOUND, f"logits differ by {error:.5f} of their length (bound {LOGIT_BOUND})"


# The CPU rounds the inputs of a quantized matmul, so the plain weights are the better reference.
COMPARISONS: dict[str, Callable[[Machine, int], tuple[bool, str]]] = {
    "Llama": partial(compare_text, model="llama"),
    "Qwen3 in bf16": partial(compare_text, model="qwen3-bf16", bound=BF16_LOGPROB_BOUND),
    "GPTQ": partial(compare_text, model="gptq/quantized", reference="gptq/plain"),
    "AWQ": partial(compare_text, model="awq/quantized", reference="awq/plain"),
    "Idefics3": partial(compare_text, model="idefics3", takes_images=True),
    "Qwen2.5-VL": partial(compare_text, model="qwen2.5-vl", takes_images=True),
    "Whisper": compare_speech,
    # Any amount moves the last layer, or its experts.
    "Llama with a layer on the CPU": partial(compare_text, model="llama", offload_gb=1e-9),
    "Qwen3-MoE with experts on the CPU": partial(compare_text, model="qwen3-moe", offload_gb=1e-9),
    # The libraries take other kernels for large shapes.
    "Qwen3-0.6B at its real size": partial(compare_text, model="Qwen3-0.6B"),
    "Qwen3-0.6B, half on the CPU, at its real size": partial(compare_text, model="Qwen3-0.6B", offload_gb=0.4),
}
SHARDED = ["Llama", "GPTQ", "Whisper"]


def check_models(machine: Machine) -> Findings:
    """random checkpoints against the CPU"""
    for gpus in (1, 2, 4):
        if gpus > machine.gpus:
            yield Finding("skipped", f"models on {gpus} GPUs", f"this machine shows {machine.gpus}")
            continue
        for name in COMPARISONS if gpus == 1 else SHARDED:
            subject = name if gpus == 1 else f"{name} on {gpus} GPUs"
            if machine.is_simulated and name.endswith("real size"):
                continue
            if not machine.seconds_left():
                yield Finding("skipped", subject, "out of time")
                continue
            try:
                is_good, detail = COMPARISONS[name](machine, gpus)
            except Broke as error:
                is_good, detail = False, str(error)
            yield judged(is_good, subject, detail)


def run_suite(machine: Machine) -> Findings:
    """the end-to-end tests of GPUs, as far as the time goes"""
    if not machine.checkout:
        yield Finding("skipped", "pytest", "it needs the repository")
        return
    tools = subprocess.check_output([machine.checkout / "scripts" / "python-env"], text=True).strip()
    files = sorted(machine.checkout.glob("tests/e2e/test_gpu_*.py"), key=lambda path: "memory" not in path.name)
    variables = {"PLIMSOLL_REAL_GPU": "0" if machine.is_simulated else "1", "PYTHONPATH": ""}
    only = ["-k", "test_a_speech_model_has_both_its_phases"] if machine.is_simulated else []
    run = machine.run([f"{tools}/python", "-m", "pytest", "--verbose", "--exitfirst", *only, *files], variables)
    tally = f"{run.out.count(' PASSED')} tests passed, and {run.out.count(' SKIPPED')} were skipped"
    if run.code is None:
        yield Finding("skipped", "pytest", f"out of time, with no failure so far: {tally}")
    else:
        yield judged(run.code == 0, "pytest", tally if run.code == 0 else run.last_lines(40))
