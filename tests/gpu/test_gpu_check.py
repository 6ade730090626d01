"""scripts/gpu-check, as far as it goes without a GPU."""

import importlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent


def gpu_check(build, *arguments):
    command = [HERE.parents[1] / "scripts" / "gpu-check", *arguments]
    return subprocess.run(command, env=os.environ | {"PLIMSOLL_BUILD": str(build)}, capture_output=True, text=True)


def test_every_part_runs_from_a_bundle_on_simulated_gpus(build, unsanitized):
    if not (build / "simulated" / "lib" / "plimsoll" / "cuda.so").exists():
        pytest.skip("the simulator is not built: it needs the CUDA Toolkit")
    run = gpu_check(build, "--simulated")
    assert run.returncode == 0, run.stdout + run.stderr
    assert all(line.startswith("[simulated] ") for line in run.stdout.splitlines() if line)
    skipped = [subject for subject in re.findall(r"skipped  (.*?):", run.stdout) if "llama.cpp" not in subject]
    assert skipped == ["models on 4 GPUs", "compute-sanitizer"]
    assert "21 passed, 0 failed, 9 measured" in run.stdout
    assert run.stdout.count("x llama.cpp's") == (4 if shutil.which("llama-bench") else 0)
    assert "transformers loads it in" in run.stdout
    assert run.stdout.count("x transformers'") == 4


def test_without_a_driver_it_says_so(build, no_driver):
    run = gpu_check(build)
    assert (run.returncode, run.stdout) == (2, "")
    assert "no NVIDIA driver" in run.stderr


@pytest.mark.parametrize(
    ("code", "report", "verdict"),
    [
        (0, "[       OK ] A.B\n========= ERROR SUMMARY: 0 errors", "passed"),
        (0, "========= ERROR SUMMARY: 0 errors", "FAILED"),
        (1, "[       OK ] A.B\n========= Invalid __global__ write of size 4 bytes", "FAILED"),
        (None, "[       OK ] A.B\n========= Invalid __global__ write of size 4 bytes", "FAILED"),
        (None, "[       OK ] A.B", "skipped"),
        (1, "========= Error: Device not supported. Please refer to the documentation", "skipped"),
    ],
)
def test_only_a_whole_clean_run_of_the_sanitizer_passes(monkeypatch, code, report, verdict):
    monkeypatch.syspath_prepend(HERE)
    check_ops = importlib.import_module("check_ops")
    run = check_ops.Run(code, f"========= COMPUTE-SANITIZER\n{report}\n", "")
    assert check_ops.sanitized("memcheck", run).verdict == verdict


def test_a_run_that_hangs_fails_and_one_that_never_started_is_skipped(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    findings = importlib.import_module("gpu_findings")
    assert findings.unfinished("model", findings.Run(None, "", "loading")).verdict == "FAILED"
    assert findings.unfinished("model", findings.Run(None, "", "")).verdict == "skipped"


@pytest.mark.parametrize(("planned", "is_good"), [(999, False), (1000, True), (1050, True), (1051, False)])
def test_a_gpus_plan_is_never_under_what_is_measured_nor_over_it_by_5_percent(monkeypatch, planned, is_good):
    monkeypatch.syspath_prepend(HERE)
    gpus = [{"measured_bytes": 1000, "planned_bytes": size} for size in (1000, planned)]
    report = {"devices": gpus, "host": {"measured_bytes": 1, "planned_bytes": 2}}
    assert importlib.import_module("check_memory").comparison(report)[0] == is_good


@pytest.mark.parametrize(("seconds", "verdict"), [(0.0066, "passed"), (0.0067, "FAILED")])
def test_a_step_is_judged_by_all_its_time_against_the_cards_rate(monkeypatch, seconds, verdict):
    """16 GB at 80% of 3,000 GB/s take 6.67 ms. The ops are timed in a slower run of their own."""
    monkeypatch.syspath_prepend(HERE)
    targets = importlib.import_module("speed_targets")
    ops = [{"seconds": 0.01, "gb_per_second": 1600, "gop_per_second": 1e9}, {"seconds": 0.002}]
    report = {"phases": [{"name": "prompt"}, {"name": "generate", "seconds": seconds, "ops": ops}]}
    target = targets.Target("generate", "gb_per_second", 0.8)
    assert targets.judge_share("model", report, target, {"gb_per_second": 3000}).verdict == verdict
    assert targets.judge_share("model", report, target, "no PyTorch").verdict == "skipped"


@pytest.mark.parametrize(
    ("device", "seconds", "verdict"),
    [("NVIDIA H100 80GB HBM3", 0.23, "passed"), ("NVIDIA H100 PCIe", 0.25, "FAILED"), ("Tesla T4", 9, "measured")],
)
def test_32_windows_have_480_ms_on_an_h100(monkeypatch, device, seconds, verdict):
    monkeypatch.syspath_prepend(HERE)
    report = {"device": device, "phases": [{"seconds": seconds}] * 2}
    assert importlib.import_module("speed_targets").judge_real_time("model", report, 32).verdict == verdict
