"""More models than fit at once."""

import asyncio
import os
import re
import shutil
import struct

import deployments
import pytest
from answers import answer_in
from async_http import ask, post
from generation import Request
from server_load import brief, call, count, endless, reply_on, samples, sent, wait_for_load
from server_process import Server, wait_for

MIB = 1 << 20
REGION = "models on demand"


@pytest.fixture(scope="module")
def adapter(small_text_model, tmp_path_factory):
    import lora_adapters

    return lora_adapters.make(small_text_model, tmp_path_factory.mktemp("adapter"))


@pytest.fixture
def models(small_text_model, small_vision_model, small_model, small_embedder, adapter):
    text = {"model": small_text_model, "max_model_len": 2048}
    return {
        "text": text | {"lora_modules": [f"tuned={adapter}"]},
        "merged": text | {"model": adapter, "quantization": "int8"},
        "vision": {"model": small_vision_model, "max_model_len": 2048, "max_image_pixels": 100_000},
        "speech": {"model": small_model},
        "embedder": {"model": small_embedder},
    }


def request_for(name):
    return post("/v1/embeddings", model=name, input=["w1 w2", "w3"]) if name == "embedder" else brief(name)


def in_least_budget(build, config):
    return Server(build, "--config", config, "--host-memory", deployments.smallest_budget(build, config))


def live(server, field):
    return {model["name"]: model[field] for model in server.memory()["live"]["models"]}


def plan_of(engine, config, budget_bytes, *flags):
    return engine("plan", "--json", "--config", config, "--host-memory", budget_bytes, *flags).documents()[0]


def region_bytes(account):
    (line,) = [item for item in account["items"] if item["name"] == REGION]
    return line["bytes"]


def test_the_region_grows_with_the_budget_from_the_largest_model_to_all(build, engine, models, tmp_path):
    for name in ("text", "merged"):
        models[name]["kv_cache_memory_bytes"] = "16MiB"
    config = deployments.write(tmp_path / "config.yaml", models, on_demand=True)
    least_bytes = deployments.smallest_budget(build, config)
    plans = [plan_of(engine, config, least_bytes + more * MIB) for more in (0, 30, 60, 120, 1000)]
    regions = [region_bytes(plan["host"]) for plan in plans]
    sizes = [[model["on_demand_bytes"] for model in plan["models"]] for plan in plans]
    assert regions == sorted(regions)
    assert regions[0] == max(sizes[0]) and regions[-1] == sum(sizes[-1])
    assert not [item for item in plans[0]["host"]["items"] if item["name"] == "weights"]

    config = deployments.write(tmp_path / "config.yaml", models)
    refusal = engine("plan", "--config", config, "--host-memory", least_bytes, code=3).err
    assert "\n  --on-demand\n" in refusal
    assert plan_of(engine, config, least_bytes, "--on-demand")["fits"]


def test_answers_are_the_same_whatever_was_swapped(build, models, tmp_path):
    names = [*models, "tuned"]
    with Server(build, "--config", deployments.write(tmp_path / "config.yaml", models)) as server:
        expected = {name: answer_in(call(server, request_for(name))) for name in names}
    assert expected["tuned"] != expected["text"]

    async def together(port):
        return await asyncio.gather(*(ask(port, request_for(name)) for name in names * 3))

    with in_least_budget(build, deployments.write(tmp_path / "config.yaml", models, on_demand=True)) as server:
        assert sorted(card.id for card in server.client.models.list()) == sorted(names)
        assert not any(live(server, "resident").values())
        for name in names * 2:
            assert answer_in(call(server, request_for(name))) == expected[name]
            assert live(server, "resident")["text" if name == "tuned" else name]
        for _ in range(3):
            assert list(map(answer_in, asyncio.run(together(server.port)))) == [expected[name] for name in names * 3]

        server.wait_until_idle()
        loads = live(server, "loads")
        assert min(loads.values()) > 1
        for metric, figures in (("loads_total", loads), ("resident", live(server, "resident"))):
            found = [one for one in samples(server) if one.name == f"plimsoll_model_{metric}"]
            assert {one.labels["model_name"]: one.value for one in found} == figures
        wait_for(lambda: len(re.findall(r"loaded \w+ in", server.log())) == sum(loads.values()), "a line for each load")
        assert re.search(r"loaded \w+ in [\d.]+ s, in place of \w+", server.log())
        assert os.environ.get("PLIMSOLL_SANITIZED") or server.peak_bytes() <= server.memory()["host"]["planned_bytes"]


def test_requests_wait_for_a_busy_model_until_their_timeout(build, slow_models, small_embedder, tmp_path):
    entries = {"text": slow_models["text"], "speech": slow_models["speech"], "embedder": {"model": small_embedder}}
    config = deployments.write(tmp_path / "config.yaml", entries, on_demand=True, queue_timeout=1)
    with in_least_budget(build, config) as server:
        with sent(server, [endless("text")]):
            wait_for_load(server, "text", running=1)
            with sent(server, [request_for("speech"), request_for("embedder")]) as waiting:
                for name, reply in zip(("speech", "embedder"), map(reply_on, waiting), strict=True):
                    assert reply.status == 429
                    assert re.fullmatch(f"{name} is busy: it shares its memory with .*queue-timeout", reply.refusal())
            assert server.http.get("/health").status_code == 200
        wait_for_load(server, "text", running=0)
        assert call(server, request_for("speech")).status == 200
        assert live(server, "loads") == {"text": 1, "speech": 1, "embedder": 0}
        server.wait_until_idle()


def test_a_reader_that_stops_is_dropped_and_a_client_that_leaves_loads_nothing(build, slow_models, tmp_path):
    entries = {name: slow_models[name] for name in ("text", "speech")}
    config = deployments.write(tmp_path / "config.yaml", entries, on_demand=True, idle_timeout=1, queue_timeout=170)
    with in_least_budget(build, config) as server:
        with sent(server, [endless("text")]):
            wait_for_load(server, "text", running=1)
            with sent(server, [brief("speech")]):
                wait_for_load(server, "speech", running=0, waiting=1)
            wait_for_load(server, "speech", running=0)
        server.wait_until_idle()
        assert live(server, "loads")["speech"] == 0
        assert count(server, "request_success_total", "speech") == 1

        with sent(server, [endless("text", stream=True, logprobs=20)]):
            wait_for_load(server, "text", running=1)
            assert call(server, brief("speech")).status == 200


def test_a_checkpoint_that_is_removed_still_loads_and_one_that_is_changed_does_not(
    build, small_text_model, adapter, tmp_path
):
    entries = {name: {"model": shutil.copytree(small_text_model, tmp_path / name)} for name in ("gone", "changed")}
    entries["adapted"] = {"model": shutil.copytree(adapter, tmp_path / "adapted")}
    with in_least_budget(build, deployments.write(tmp_path / "config.yaml", entries, on_demand=True)) as server:
        expected = answer_in(call(server, brief("changed")))
        shutil.rmtree(tmp_path / "gone")
        assert answer_in(call(server, brief("gone"))) == expected
        for name, file in (("changed", "model.safetensors"), ("adapted", "adapter_model.safetensors")):
            overwrite_last_weight(tmp_path / name / file, 0.5)
            reply = call(server, brief(name))
            assert reply.status == 500
            assert re.fullmatch(f"{name} cannot be loaded: .*{file}: the file has changed since.*", reply.refusal())
        wait_for(lambda: "adapted cannot be loaded" in server.log(), "the line in the log")
        assert live(server, "resident") == {"gone": True, "changed": False, "adapted": False}
        assert server.http.get("/health").status_code == 200
        server.wait_until_idle()


def test_the_library_loads_on_demand_too(generate_probe, small_text_model):
    request = Request([5] * 9, max_tokens=6, temperature=0)
    (expected,) = generate_probe.answers(small_text_model, request)
    (answer,) = generate_probe.answers(small_text_model, request, on_demand="true")
    assert answer.choices[0].tokens == expected.choices[0].tokens and len(answer.choices[0].tokens) == 6


def overwrite_last_weight(file, value):
    with file.open("r+b") as weights:
        weights.seek(-4, os.SEEK_END)
        weights.write(struct.pack("f", value))


def test_a_damaged_checkpoint_is_found_at_the_start(engine, small_text_model, tmp_path):
    entries = {
        "sound": {"model": small_text_model},
        "bad": {"model": shutil.copytree(small_text_model, tmp_path / "m")},
    }
    overwrite_last_weight(tmp_path / "m" / "model.safetensors", float("nan"))
    config = deployments.write(tmp_path / "config.yaml", entries, on_demand=True)
    run = engine("serve", "--config", config, "--port", 0, code=1)
    assert "is damaged" in run.err and "ready on" not in run.err
