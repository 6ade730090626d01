"""scripts/gpu-check, as far as it goes without a GPU."""

import importlib
import os
import re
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
    assert re.findall(r"skipped  (.*?):", run.stdout) == ["models on 4 GPUs", "compute-sanitizer"]
    assert "19 passed, 0 failed, 4 measured" in run.stdout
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
