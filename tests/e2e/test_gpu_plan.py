"""`engine plan --gpus`, which needs no GPU, no CUDA and no weights."""

import re

import deployments
import published_shapes
import pytest
from published_shapes import LLAMA_8B, QWEN_32B_GPTQ, WHISPER_TURBO

MIB = 1 << 20
GIB = 1 << 30
HOST = ["--host-memory", "16GiB"]


def lines(account, model=None):
    return {item["name"]: item["bytes"] for item in account["items"] if item.get("model") == model}


@pytest.fixture
def llama(tmp_path):
    return published_shapes.write(tmp_path, LLAMA_8B)


@pytest.mark.parametrize(("gpus", "count", "estimates"), [("24GiB", 1, [256, 500]), ("2x24GiB", 2, [256, 500, 300])])
def test_a_server_fills_its_share_of_each_gpu_and_estimates_are_marked(engine, llama, gpus, count, estimates):
    plan = engine.plan(llama, "--gpus", gpus, *HOST)
    assert len(plan["devices"]) == count
    for device in plan["devices"]:
        items = lines(device)
        assert device["estimated"] and device["budget_bytes"] == int(0.9 * 24 * GIB)
        assert device["minimum_bytes"] < device["planned_bytes"] == sum(items.values())
        assert 0 <= device["budget_bytes"] - device["planned_bytes"] < 8 * MIB
        assert [size // MIB for name, size in items.items() if name.endswith("(estimate)")] == estimates
        assert items["weights"] == pytest.approx(2 * 8_030_261_248 / count, rel=0.001)
        assert device["planned_bytes"] % (2 * MIB) == 0
    assert not lines(plan["host"]).keys() & {"weights", "K/V pages", "activations and logits"}


def test_the_table_has_alike_gpus_once_and_the_smallest_binds(engine, llama):
    run = engine("plan", llama, "--gpus", "3x8GiB,12GiB", *HOST)
    assert "to run it, give --tensor-parallel-size 4" in run.err
    assert re.findall(r"Memory of (.*) \(any GPU, (.*)\)", run.out) == [
        ("each of GPUs 0 to 2", "8.00 GiB"),
        ("GPU 3", "12.00 GiB"),
    ]
    assert re.findall(r"planned +(.*) GiB +\[.*\] fits", run.out)[:2] == ["7.20", "7.20"]


def test_a_job_takes_what_it_needs_and_the_library_leaves_room_unless_it_has_a_budget(engine, llama, tune, tmp_path):
    def planned(model, *flags):
        return engine.plan(model, "--gpus", "80GiB", *HOST, *flags)["devices"][0]["planned_bytes"]

    assert planned(published_shapes.write(tmp_path, WHISPER_TURBO), "--task=transcription", tune) < 3 * GIB
    assert planned(llama, "--task=generate") < 40 * GIB
    assert 59.9 * GIB < planned(llama, "--task=generate", "--gpu-memory=60GiB") <= 60 * GIB


def test_a_budget_beyond_the_gpu_is_capped_with_a_notice(engine, llama):
    plan = engine.plan(llama, "--gpus", "24GiB", "--gpu-memory", "30GiB", *HOST)
    assert plan["devices"][0]["budget_bytes"] == 24 * GIB
    assert plan["notices"] == ["gpu-memory is 30.00 GiB, but only 24.00 GiB of the 24.00 GiB of GPU 0 can be had"]


def test_a_large_checkpoint_needs_little_of_the_host(engine, llama):
    plan = engine.plan(llama, "--gpus", "24GiB", "--host-memory", "2GiB")
    assert plan["host"]["planned_bytes"] <= 2 * GIB < 14 * GIB < lines(plan["devices"][0])["weights"]
    assert plan["notices"] == []


def test_a_long_context_is_cut_to_fit_unless_it_is_given(engine, tmp_path):
    model = published_shapes.write(tmp_path, LLAMA_8B, max_position_embeddings=131_072)
    flags = ["--gpus", "24GiB", "--gpu-memory", "18.4GiB", *HOST]
    plan = engine.plan(model, *flags)
    context = plan["models"][0]["max_model_len"]
    assert 18_000 < context < 22_000
    assert plan["models"][0]["max_num_batched_tokens"] >= 512 and plan["models"][0]["max_num_seqs"] >= 32
    assert f"max-model-len lowered from 131072 to {context} to fit" in plan["notices"]

    run = engine("plan", model, "--json", *flags, "--max-model-len", "128K", code=3)
    assert "with max-model-len 131072" in run.err
    assert f"--max-model-len {context}" in run.documents()[0]["remedies"]


@pytest.mark.parametrize(
    ("flags", "short"),
    [
        (["--gpus=17GiB", *HOST], ["of GPU memory"]),
        (["--gpus=2x12GiB", "--gpu-memory=8GiB", *HOST], ["on each GPU"]),
        (["--gpus=24GiB", "--kv-cache-memory=10GiB", *HOST], ["of GPU memory"]),
        (["--gpus=24GiB", "--host-memory=500MiB"], ["of host memory"]),
        (["--gpus=17GiB", "--host-memory=500MiB"], ["of GPU memory", "of host memory"]),
    ],
)
def test_a_refusal_names_what_is_short_and_flags_that_fit(engine, llama, flags, short):
    run = engine("plan", llama, "--json", *flags, code=3)
    [plan] = run.documents()
    assert re.findall(r"iB (of \w+ memory|on each GPU), which is", run.err) == short
    assert not plan["fits"] and plan["devices"] and plan["remedies"]
    for remedy in plan["remedies"]:
        assert remedy in run.err
        assert engine.plan(llama, *flags, *remedy.split())["fits"]


def test_a_model_that_no_setting_fits_is_told_to_find_more_gpus(engine, tmp_path):
    run = engine("plan", published_shapes.write(tmp_path, QWEN_32B_GPTQ), "--gpus=2GiB", "--json", *HOST, code=3)
    assert run.documents()[0]["remedies"] == [] and "--tensor-parallel-size" in run.err


def test_an_encoder_takes_no_more_for_more_sequences(engine, small_vision_model):
    def scratch(sequences):
        flags = ["--gpus=12GiB", "--max-num-seqs", sequences, "--max-num-batched-tokens=256", *HOST]
        plan = engine.plan(small_vision_model, *flags)
        assert plan["models"][0]["max_num_seqs"] == sequences
        assert "media cache" in lines(plan["host"]) and "media cache" not in lines(plan["devices"][0])
        return lines(plan["devices"][0])["activations and logits"]

    assert scratch(256) == scratch(1)


def test_several_models_share_a_gpu_equally_and_one_host_budget(engine, llama, tmp_path):
    speech = published_shapes.write(tmp_path, WHISPER_TURBO)
    models = {name: {"model": llama, "quantization": "int4"} for name in "ab"} | {"speech": {"model": speech}}
    plans = []
    for order in (models, dict(reversed(models.items()))):
        config = deployments.write(tmp_path / "three.yaml", order, gpus="24GiB", host_memory="6GiB")
        plans += engine("plan", "--config", config, "--json").documents()
    [device] = plans[0]["devices"]
    # The twins grow together, each by a block of the pool: 8 pages of 4 MiB.
    assert 0 <= device["budget_bytes"] - device["planned_bytes"] < 2 * 32 * MIB
    assert lines(device, "a")["K/V pages"] == pytest.approx(lines(device, "b")["K/V pages"], rel=0.05)
    assert "activations and logits" in lines(device) and "activations and logits" not in lines(device, "a")
    assert all(lines(device, name) == lines(plans[1]["devices"][0], name) for name in models)


def test_vllms_pool_for_cpus_does_not_bind_a_gpu(engine, llama, monkeypatch):
    expected = engine.plan(llama, "--gpus", "24GiB", *HOST)["devices"]
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "40")
    plan = engine.plan(llama, "--gpus", "24GiB", *HOST)
    assert plan["devices"] == expected
    assert any("VLLM_CPU_KVCACHE_SPACE has no effect" in notice for notice in plan["notices"])


def test_a_share_in_a_flag_beats_a_size_in_a_file(engine, llama, tmp_path):
    (tmp_path / "config.yaml").write_text("gpu-memory: 20GiB\n")
    flags = [llama, "--config", tmp_path / "config.yaml", "--gpus", "80GiB", *HOST]
    assert engine.plan(*flags)["devices"][0]["budget_bytes"] == 20 * GIB
    assert engine.plan(*flags, "--gpu-memory-utilization", 0.5)["devices"][0]["budget_bytes"] == 40 * GIB
