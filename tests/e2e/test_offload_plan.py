"""What `--cpu-offload-gb` plans. It needs no GPU and no weights."""

from pathlib import Path

import deployments
import published_shapes
import pytest
from published_shapes import LLAMA_8B, QWEN_30B_MOE, WHISPER_TURBO

GIB = 1 << 30
CARD = ["--gpus", "1x12GiB", "--threads", 8]
HOST = ["--host-memory", "24GiB"]
INT4 = ["--quantization", "int4"]
AUTO = ["--cpu-offload-gb", "auto"]
PUBLISHED = Path(__file__).resolve().parents[3] / "shared" / "models" / "qwen3-30b-a3b"


def lines(account):
    return {item["name"]: item["bytes"] for item in account["items"]}


def moved(plan, index=0):
    """The layers whose experts have moved, and those that have moved whole."""
    offload = plan["models"][index].get("cpu_offload", {"expert_layers": 0, "whole_layers": 0})
    return offload["expert_layers"], offload["whole_layers"]


def capacity(plan):
    [model] = plan["models"]
    return [model[key] for key in ("max_model_len", "max_num_seqs", "max_num_batched_tokens", "kv_cache_tokens")]


@pytest.fixture
def mixture(tmp_path):
    return published_shapes.write(tmp_path, QWEN_30B_MOE)


@pytest.fixture
def llama(tmp_path):
    return published_shapes.write(tmp_path, LLAMA_8B)


@pytest.mark.parametrize("is_published", [False, True])
def test_qwen3_30b_has_32768_tokens_on_12_gib(engine, mixture, is_published):
    if is_published and not PUBLISHED.is_dir():
        pytest.skip(f"the published config is not in {PUBLISHED}")
    plan = engine.plan(PUBLISHED if is_published else mixture, *CARD, *HOST, *INT4, *AUTO)
    assert capacity(plan) == [32_768, 32, 512, 32_768]
    assert moved(plan) == (30, 0)
    for account in (plan["host"], *plan["devices"]):
        assert sum(lines(account).values()) == account["planned_bytes"] <= account["budget_bytes"]
    assert lines(plan["host"]).keys() >= {"offloaded experts", "CPU activations", "CPU workspace", "threads"}
    assert "K/V pages" not in lines(plan["host"])
    assert any("the experts of layers 18 to 47" in notice for notice in plan["notices"])
    # One more layer's experts would not fit.
    [device] = plan["devices"]
    assert device["budget_bytes"] - device["planned_bytes"] < plan["models"][0]["cpu_offload"]["freed_bytes"] / 30


def test_a_refusal_offers_it_and_nothing_moves_unasked(engine, mixture, llama):
    refused = engine.plan(mixture, *CARD, *HOST, *INT4, code=3)
    assert refused["remedies"] == ["--cpu-offload-gb auto"] and moved(refused) == (0, 0)
    roomy = [llama, "--gpus=24GiB", *HOST]
    asked, plain = engine.plan(*roomy, *AUTO), engine.plan(*roomy)
    assert all(asked[key] == plain[key] for key in ("host", "devices", "models", "notices"))


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (HOST, "--cpu-offload-gb auto --quantization int8"),
        (["--host-memory=4GiB", *INT4], "--cpu-offload-gb auto --host-memory "),
        (["--host-memory=12GiB", "--cpu-offload-gb=14", *INT4], "--cpu-offload-gb auto"),
    ],
)
def test_what_is_offered_fits_the_host_too(engine, mixture, flags, remedy):
    [offer] = [each for each in engine.plan(mixture, *CARD, *flags, code=3)["remedies"] if each.startswith(remedy)]
    assert engine.plan(mixture, *CARD, *flags, *offer.split())["fits"]


@pytest.mark.parametrize("count", [1, 2])
def test_a_number_is_what_each_gpu_is_spared(engine, llama, count):
    flags = [llama, "--gpus", f"{count}x24GiB", *HOST]
    plain, plan = engine.plan(*flags), engine.plan(*flags, "--cpu-offload-gb", 3)
    freed = lines(plain["devices"][0])["weights"] - lines(plan["devices"][0])["weights"]
    experts, layers = moved(plan)
    assert experts == 0 and freed / layers * (layers - 1) < 3 * GIB <= freed
    assert freed == plan["models"][0]["cpu_offload"]["freed_bytes"]
    assert lines(plan["host"])["offloaded layers"] == pytest.approx(count * freed, rel=0.001)


def test_whole_layers_go_only_after_all_the_experts(engine, mixture):
    flags = [mixture, *CARD, *HOST, *INT4, "--cpu-offload-gb"]
    everything = engine.plan(*flags, 100)
    assert moved(everything) == (48, 48)
    freed = everything["models"][0]["cpu_offload"]["freed_bytes"] / GIB
    experts, layers = moved(engine.plan(*flags, freed - 0.2))
    assert experts == 48 and 0 < layers < 48
    assert "K/V pages" in lines(everything["devices"][0])


def test_a_given_context_decides_how_much_moves(engine, mixture):
    plans = [engine.plan(mixture, *CARD, *HOST, *INT4, *AUTO, "--max-model-len", n) for n in (4096, 40_960)]
    assert [capacity(plan)[0] for plan in plans] == [4096, 40_960]
    assert moved(plans[0]) < (30, 0) < moved(plans[1])


def test_attention_moves_last_and_only_for_a_context_that_is_given(engine, tmp_path):
    model = published_shapes.write(tmp_path, LLAMA_8B, max_position_embeddings=131_072)
    flags = [model, "--gpus=6GiB", *HOST, *INT4, *AUTO]
    cut, given = engine.plan(*flags), engine.plan(*flags, "--max-model-len", 131_072)
    assert moved(cut) == moved(given) == (0, 32)
    assert 16_384 < capacity(cut)[0] < 32_768 and cut["models"][0]["cpu_offload"]["attention_layers"] == 0
    layers = given["models"][0]["cpu_offload"]["attention_layers"]
    assert capacity(given)[:3] == [131_072, 32, 512]
    assert lines(given["host"])["K/V pages"] == layers * GIB // 2
    assert lines(given["devices"][0])["K/V pages"] == (32 - layers) * GIB // 2
    assert given["devices"][0]["budget_bytes"] - given["devices"][0]["planned_bytes"] < GIB // 2


@pytest.mark.slow
def test_a_larger_budget_gives_no_less(engine, mixture):
    budgets = [(12, 10), (12, 11), (12, 24), (12.2, 24), (16, 24), (24, 24)]
    plans = [
        engine.plan(mixture, "--gpus", f"{gpu}GiB", "--host-memory", f"{host}GiB", "--threads=8", *INT4, *AUTO)
        for gpu, host in budgets
    ]
    assert capacity(plans[0])[0] < 32_768 and moved(plans[-1]) == (0, 0)
    assert [capacity(plan)[0] for plan in plans] == sorted(capacity(plan)[0] for plan in plans)
    for figures in zip(*map(capacity, plans[2:]), strict=True):
        assert list(figures) == sorted(figures)


@pytest.mark.slow
def test_a_host_that_holds_one_more_part_gives_no_less(engine, mixture):
    plans = [engine.plan(mixture, *CARD, f"--host-memory={mib}MiB", *INT4, *AUTO) for mib in range(9800, 11_600, 150)]
    assert len(set(map(moved, plans))) > 2 and capacity(plans[0])[0] < capacity(plans[-1])[0] == 32_768
    for figures in zip(*([*capacity(plan), plan["server"]["max_connections"]] for plan in plans), strict=True):
        assert list(figures) == sorted(figures)


def test_among_several_models_experts_go_first_and_only_from_those_that_allow_it(engine, mixture, llama, tmp_path):
    models = {
        "dense": {"model": llama, "quantization": "int4", "cpu_offload_gb": "auto"},
        "mixture": {"model": mixture, "quantization": "int4", "cpu_offload_gb": "auto"},
        "speech": {"model": published_shapes.write(tmp_path, WHISPER_TURBO), "max_num_seqs": 4},
    }
    config = deployments.write(tmp_path / "three.yaml", models, gpus="20GiB", host_memory="32GiB")
    [plan] = engine("plan", "--config", config, "--json").documents()
    assert moved(plan, 0) == moved(plan, 2) == (0, 0) < moved(plan, 1) < (48, 0)
    assert [model["max_model_len"] for model in plan["models"]] == [8192, 32_768, 448]


@pytest.mark.parametrize("amount", [0, 4, "auto"])
def test_on_a_cpu_it_has_no_effect(engine, llama, amount):
    plan = engine.plan(llama, *HOST, "--cpu-offload-gb", amount)
    assert moved(plan) == (0, 0) and "weights" in lines(plan["host"])
    assert any("--cpu-offload-gb has no effect here" in notice for notice in plan["notices"])
