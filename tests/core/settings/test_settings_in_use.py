"""What the command does with a server's settings and vLLM's, where parsing alone cannot show it."""

import json
import os


def test_a_job_says_once_that_a_flag_has_no_effect(engine, small_text_model):
    run = engine.generate(small_text_model, "--prompt=a", "--max-tokens=1", "--swap-space=4")
    assert run.err.count("--swap-space has no effect here") == 1
    assert "swap-space" not in run.out


def test_a_servers_file_does_a_job(engine, small_text_model, tmp_path):
    config = tmp_path / "server.yaml"
    config.write_text(f"model: {small_text_model}\nport: 0\napi-key: s3cret\nserved-model-name: chat\n")
    job = ("--prompt=a", "--max-tokens=3", "--temperature=0")
    assert engine("--config", config, "--task=generate", *job).out == engine.generate(small_text_model, *job).out


def test_no_plan_shows_an_api_key(engine, small_text_model):
    for flags in (["--verbose"], ["--json"]):
        run = engine("plan", small_text_model, *flags, env={**os.environ, "VLLM_API_KEY": "s3cret"})
        assert "VLLM_API_KEY" in run.out
        assert "s3cret" not in run.out + run.err


def test_defaults_for_text_leave_the_plan_of_a_speech_model_alone(engine, small_model, small_text_model, tmp_path):
    config = tmp_path / "server.yaml"

    def plan(for_all="", for_text=""):
        config.write_text(f"{for_all}\nmodels:\n- model: {small_model}\n- model: {small_text_model}\n  {for_text}\n")
        report = json.loads(engine("plan", "--config", config, "--json", "--host-memory=1GiB").out)
        return report["host"]["items"]

    for key in ("kv-cache-dtype: int8", "kv-cache-memory-bytes: 2MiB"):
        assert plan(for_all=key) == plan(for_text=key) != plan()
