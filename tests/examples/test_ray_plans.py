"""The part of examples/ray that needs no Ray: what is asked of a node, and the engine's tie to its parent."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import httpx
import published_shapes
import pytest
from server_process import wait_for

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "ray"


@pytest.fixture
def engine_job(build, monkeypatch):
    monkeypatch.setenv("PATH", str(build / "bin"), prepend=":")
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("engine_job")


def test_a_stated_budget_is_asked_for_whole(engine_job, small_text_model):
    job = engine_job.plan_job(["--model", str(small_text_model), "--host-memory", "300MiB", "--threads", "3"])
    assert job.resources() == {"memory": 300 << 20, "num_cpus": 3, "num_gpus": 0}


def test_with_no_budget_the_engine_is_held_to_what_it_planned(engine_job, engine, small_text_model):
    planned_bytes = engine.plan(small_text_model)["host"]["planned_bytes"]
    job = engine_job.plan_job(["--model", str(small_text_model)])
    on_a_node = engine("plan", "--json", *job.arguments).documents()[0]
    assert job.resources()["memory"] == planned_bytes == on_a_node["host"]["budget_bytes"]


def test_gpus_are_planned_where_there_are_none_and_required_on_the_node(engine_job, tmp_path):
    model = published_shapes.write(tmp_path, "meta-llama/Meta-Llama-3-8B")
    job = engine_job.plan_job(["--model", str(model)], gpus="2x16GiB")
    assert job.resources()["num_gpus"] == 2

    # The tests see no GPU, and a node like that must not quietly take the CPU.
    refused = subprocess.run(job.command("--port", "0"), capture_output=True, text=True, timeout=60)
    assert refused.returncode == 2 and "to run on the CPU" in refused.stderr, refused.stderr


def test_a_refusal_is_passed_on_with_its_remedies(engine_job, small_text_model):
    with pytest.raises(engine_job.PlanError, match=r"(?s)does not fit.*--host-memory"):
        engine_job.plan_job(["--model", str(small_text_model), "--host-memory", "8MiB"])


def test_the_key_goes_with_the_job_to_a_node_that_lacks_it(engine_job, small_text_model, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "secret")
    job = engine_job.plan_job(["--model", str(small_text_model)])
    monkeypatch.delenv("VLLM_API_KEY")
    assert job.environment()["VLLM_API_KEY"] == "secret" and "secret" not in json.dumps(job.command())


def test_an_engine_ends_when_its_parent_is_killed(engine_job, small_text_model):
    code = "import engine_job, subprocess, sys; subprocess.run(engine_job.plan_job(sys.argv[1:]).command())"
    command = [sys.executable, "-c", code, "--model", small_text_model, "--port", "0", "--threads", "1"]
    with subprocess.Popen(command, cwd=EXAMPLES, stderr=subprocess.PIPE, text=True) as parent:
        try:
            url = next(line for line in parent.stderr if "ready on" in line).split()[-1]
            assert httpx.get(f"{url}/health", trust_env=False).status_code == 200
        finally:
            parent.kill()

        def is_gone():
            try:
                httpx.get(f"{url}/health", trust_env=False)
            except httpx.TransportError:
                return True

        wait_for(is_gone, "the engine to end", seconds=30)
