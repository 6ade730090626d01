"""A GPU's memory is planned, taken before the server is ready, and never taken again."""

import asyncio
import json
import re

import deployments
import pictures
import pytest
import quantized_checkpoints
import random_text_models
import reciter
import sounds
import yaml
from answers import answer_in
from async_http import CHAT, COMPLETIONS, TRANSCRIPTIONS, ask, post, question, upload
from gpus import is_inside, needs_simulator
from server_load import call, count, samples

MIB = 1 << 20
SMALL = {"max_model_len": 128, "max_num_seqs": 4, "max_num_batched_tokens": 16}
SMALL_FLAGS = [part for key, value in SMALL.items() for part in (f"--{key}", value)]


def answers(server, requests):
    async def together():
        return await asyncio.gather(*(ask(server.port, request) for request in requests))

    replies = asyncio.run(together())
    assert [reply.body for reply in replies if reply.status != 200] == []
    return [reply.json() for reply in replies]


def assert_only_replays(gpus, server):
    server.wait_until_idle()
    assert {event.kind for event in gpus.take_events()} <= {"replay"}
    assert all(map(is_inside, server.memory()["devices"]))
    assert "more than" not in server.log()


def picture_request(width, height, **fields):
    picture = pictures.saved(pictures.noise(width, height))
    return post(CHAT, messages=question("?", picture), **{"max_tokens": 2} | fields)


@pytest.fixture(scope="module")
def modest_vision_model(whole_image_model, tmp_path_factory):
    """An image is 4 to 12 tokens."""
    folder = reciter.variant(whole_image_model, tmp_path_factory.mktemp("modest-vision") / "model")
    (folder / "preprocessor_config.json").write_text(json.dumps({"min_pixels": 4 * 28**2, "max_pixels": 12 * 28**2}))
    return folder


@pytest.fixture
def four_models(small_text_model, modest_vision_model, brief_whisper, tmp_path):
    source = random_text_models.make(tmp_path / "qwen2", "qwen2", "float16", intermediate_size=128)
    models = {
        "gptq": {"model": quantized_checkpoints.convert(source, tmp_path / "gptq", quantized_checkpoints.GPTQ)[0]}
        | SMALL,
        "text": {"model": small_text_model} | SMALL,
        "vision": {"model": modest_vision_model} | SMALL,
        "speech": {"model": brief_whisper, "max_num_seqs": 2, "max_num_batched_tokens": 16},
    }
    return deployments.write(tmp_path / "config.yaml", models)


@needs_simulator
@pytest.mark.parametrize("size", [1, 2, 4])
def test_four_models_take_nothing_after_ready_under_a_varied_load(gpus, four_models, tmp_path, size):
    gpus.show(size, "640MiB")
    clip = sounds.write(tmp_path / "clip.wav", sounds.music(0.8)).read_bytes()
    text = {"model": "text", "max_tokens": 4, "ignore_eos": True}
    penalties = {"repetition_penalty": 1.2, "presence_penalty": 1, "logit_bias": {"7": 3}}
    words = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    with gpus.serve("--config", four_models, "-tp", size, "--gpu-memory-utilization", 1) as server:
        assert {event.kind for event in gpus.take_events()} - {"sleep"} == {"allocate", "graph", "replay"}
        # The warm-up has left no trace.
        assert not any(one.value for one in samples(server) if one.name.startswith("vllm:"))
        assert server.memory()["live"]["media_cache"]["used_bytes"] == 0

        greedy = post(COMPLETIONS, prompt=[5] * 35, temperature=0, **text)
        (alone,) = answers(server, [greedy])
        assert count(server, "prefix_cache_hits_total", "text") == 0
        again, *_ = answers(
            server,
            [
                greedy,
                post(COMPLETIONS, prompt=[6] * 3, n=3, top_k=9, top_p=0.8, logprobs=5, **penalties, **text),
                post(COMPLETIONS, prompt=[7] * 19, echo=True, logprobs=2, **text),
                post(COMPLETIONS, prompt=[8] * 21, **text | {"model": "gptq"}),
                picture_request(90, 60, model="vision"),
                upload(TRANSCRIPTIONS, clip, model="speech", temperature=0, **words),
            ],
        )
        assert again["choices"] == alone["choices"]
        assert count(server, "prefix_cache_hits_total", "text") == 32
        assert_only_replays(gpus, server)

        devices = server.memory()["devices"]
        assert [device["budget_bytes"] for device in devices] == [640 * MIB] * size
        assert {item["model"] for item in devices[0]["items"] if item["name"] == "weights"} == {
            "gptq",
            "text",
            "vision",
            "speech",
        }
        for figure in ("budget_bytes", "planned_bytes", "measured_bytes"):
            series = [one for one in samples(server) if one.name == f"plimsoll_gpu_{figure}"]
            sums = [sum(one.value for one in series if one.labels["gpu"] == str(gpu)) for gpu in range(size)]
            assert sums == [device[figure] for device in devices]


@needs_simulator
@pytest.mark.parametrize("size", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_models_on_demand_are_swapped_with_nothing_taken_and_keep_their_graphs(
    gpus, four_models, small_embedder, tmp_path, size
):
    keys = yaml.safe_load(four_models.read_text())
    keys["models"].append(
        {"served_model_name": "embedder", "model": str(small_embedder)} | SMALL | {"max_model_len": 16}
    )
    four_models.write_text(yaml.safe_dump(keys))
    clip = sounds.write(tmp_path / "clip.wav", sounds.music(0.8)).read_bytes()
    greedy = {"temperature": 0, "max_tokens": 3, "ignore_eos": True, "logprobs": 1}
    requests = {
        "gptq": post(COMPLETIONS, model="gptq", prompt=[8] * 9, **greedy),
        "text": post(COMPLETIONS, model="text", prompt=[5] * 9, **greedy),
        "vision": picture_request(60, 60, model="vision", temperature=0, max_tokens=3, ignore_eos=True),
        "speech": upload(TRANSCRIPTIONS, clip, model="speech", temperature=0),
        "embedder": post("/v1/embeddings", model="embedder", input="w1 w2"),
    }
    gpus.show(size, "2GiB")
    # More than a trial start gives back, or all five would fit in the least budget.
    flags = ["--config", four_models, "-tp", size, "--kv-cache-memory-bytes", "160MiB"]
    with gpus.serve(*flags) as server:
        expected = {name: answer_in(call(server, request)) for name, request in requests.items()}

    flags.append("--on-demand")
    least_bytes = gpus.engine("plan", "--json", *flags, "--device", "cuda").documents()[0]["devices"][0][
        "minimum_bytes"
    ]
    with gpus.serve(*flags, "--gpu-memory", least_bytes) as server:
        gpus.take_events()
        for name in [*requests, *requests]:
            assert answer_in(call(server, requests[name])) == expected[name]
            server.wait_until_idle()
            kinds = {event.kind for event in gpus.take_events()}
            assert kinds == (set() if name == "embedder" else {"replay"})
        assert sum(model["loads"] for model in server.memory()["live"]["models"]) > len(requests)
        assert_only_replays(gpus, server)


@needs_simulator
@pytest.mark.parametrize(
    ("prompts", "tokens", "vocabulary"), [(4, 40, 512), pytest.param(10, 400, 128_256, marks=pytest.mark.slow)]
)
def test_prompts_are_scored_in_tiles_with_the_pool_nearly_full(
    gpus, small_text_model, tmp_path, prompts, tokens, vocabulary
):
    model = reciter.variant(small_text_model, tmp_path / "model", config={"vocab_size": vocabulary})
    pool_bytes = prompts * (tokens + 32) * 256  # A token is 2 layers of 2 heads of 16, for keys and values.
    flags = ["--load-format", "dummy", "--max-model-len", tokens + 1, "--kv-cache-memory-bytes", pool_bytes]
    with gpus.serve(model, *flags, "--max-num-seqs", prompts, "--max-num-batched-tokens", prompts * tokens) as server:
        gpus.take_events()
        batch = [[index] * tokens for index in range(prompts)]
        (reply,) = answers(server, [post(COMPLETIONS, prompt=batch, echo=True, logprobs=1, max_tokens=1)])
        scores = [choice["logprobs"]["token_logprobs"] for choice in reply["choices"]]
        assert [len(row) for row in scores] == [tokens + 1] * prompts
        assert all(row[0] is None and max(row[1:]) < 0 for row in scores)
        assert_only_replays(gpus, server)


@needs_simulator
@pytest.mark.parametrize("context", [96, pytest.param(2048, marks=pytest.mark.slow)])
def test_with_no_slack_a_short_prompt_and_then_the_longest(gpus, small_text_model, context):
    flags = [small_text_model, "--device", "cuda", "--max-model-len", context, "--max-num-seqs", 2]
    flags += ["--max-num-batched-tokens", 32, "--gpu-memory-utilization", 1]
    least_bytes = gpus.engine.plan(*flags, "--port", 0)["devices"][0]["minimum_bytes"]
    gpus.show(1, f"{-(-least_bytes // MIB)}MiB")
    with gpus.serve(*flags) as server:
        gpus.take_events()
        assert server.client.models.list().data[0].max_model_len == context
        for tokens in (16, context - 2):
            request = post(COMPLETIONS, prompt=[9] * tokens, max_tokens=2, top_k=50, top_p=0.9, ignore_eos=True)
            assert answers(server, [request])[0]["usage"]["total_tokens"] == tokens + 2
        assert_only_replays(gpus, server)


@needs_simulator
def test_an_unset_context_is_fitted_and_a_given_one_is_refused(gpus, small_text_model, tmp_path):
    model = reciter.variant(small_text_model, tmp_path / "model", config={"max_position_embeddings": 1 << 20})
    flags = [model, "--device", "cuda", "--max-num-seqs", 1, "--max-num-batched-tokens", 16]
    least_bytes = gpus.engine.plan(*flags, "--port", 0)["devices"][0]["minimum_bytes"]
    flags += ["--gpu-memory", least_bytes + 4 * MIB]
    [planned] = gpus.engine.plan(*flags)["models"]
    assert 8192 < planned["max_model_len"] < 32768
    with gpus.serve(*flags) as server:
        context = server.client.models.list().data[0].max_model_len
        assert planned["max_model_len"] <= context < 1 << 20
        assert f"max-model-len lowered from {1 << 20} to {context}" in server.log()

    gpus.take_events()
    (model / "model.safetensors").unlink()
    refusal = gpus.engine("serve", *flags, "--max-model-len", 131072, code=3).err
    assert int(re.search(r"--max-model-len (\d+)", refusal)[1]) <= context


@needs_simulator
@pytest.mark.parametrize("size", [1, 2])
def test_what_the_libraries_leave_of_their_allowance_goes_to_the_kv_cache(gpus, small_text_model, tmp_path, size):
    def line(account, name):
        return sum(item["bytes"] for item in account["items"] if item["name"] == name)

    gpus.show(size)
    model = reciter.variant(small_text_model, tmp_path / "model", config={"max_position_embeddings": 1 << 20})
    flags = [model, "--device", "cuda", "-tp", size, "--max-num-seqs", 2, "--max-num-batched-tokens", 16]
    flags += ["--gpu-memory", gpus.engine.plan(*flags)["devices"][0]["minimum_bytes"] + 4 * MIB]
    planned = gpus.engine.plan(*flags)
    with gpus.serve(*flags) as server:
        gpus.take_events()
        answers(server, [post(COMPLETIONS, prompt=[5] * 35, max_tokens=3)])
        assert_only_replays(gpus, server)
        started = server.memory()
        assert "a trial start gave back" in server.log() and "without CUDA graphs" not in server.log()
    before, after = planned["devices"][0], started["devices"][0]
    unused = line(before, "library kernels") - line(after, "library kernels")
    assert unused > 64 * MIB and line(after, "K/V pages") - line(before, "K/V pages") > 0.9 * unused
    assert line(started["host"], "library kernels") < line(planned["host"], "library kernels") / 2


@needs_simulator
@pytest.mark.parametrize("requests", [6, pytest.param(5000, marks=pytest.mark.slow)])
def test_images_of_many_sizes_leave_the_gpu_and_the_ledger_as_they_were(gpus, modest_vision_model, requests):
    with gpus.serve(modest_vision_model, *SMALL_FLAGS) as server:
        gpus.take_events()
        for index in range(requests):
            reply = call(server, picture_request(28 + index * 37 % 200, 28 + index * 53 % 150, max_tokens=1))
            assert reply.status == 200, reply.body
        assert_only_replays(gpus, server)


@needs_simulator
def test_what_others_hold_takes_nothing_of_a_budget(gpus, small_text_model):
    reports = []
    for used_bytes in (9 << 30, 0):
        gpus.show(1, "48GiB", used_bytes=used_bytes)
        with gpus.serve(small_text_model, *SMALL_FLAGS, "--gpu-memory", "9GiB") as server:
            reports.append({key: server.memory()[key] for key in ("devices", "models")})
    assert reports[0] == reports[1]
    assert reports[0]["devices"][0]["budget_bytes"] == 9 << 30
    assert is_inside(reports[0]["devices"][0])


@needs_simulator
@pytest.mark.parametrize(("threads", "sleepers"), [(3, []), (2, [0, 1])])
def test_threads_spin_only_if_that_leaves_a_cpu(gpus, small_text_model, threads, sleepers):
    gpus.show(2)
    gpus.engine.plan(small_text_model, "-tp", 2, "--threads", threads)
    assert [event.gpu for event in gpus.take_events() if event.kind == "sleep"] == sleepers


@needs_simulator
def test_a_driver_whose_graphs_are_too_large_gets_none(gpus, small_text_model, monkeypatch):
    monkeypatch.setenv("PLIMSOLL_SIM_DRIVER_VERSION", "12020")
    with gpus.serve(small_text_model, *SMALL_FLAGS) as server:
        answers(server, [post(COMPLETIONS, prompt="a", max_tokens=3)])
        assert "steps of 1 or more sequences run without CUDA graphs" in server.log()
    assert not {event.kind for event in gpus.take_events()} & {"graph", "replay"}


@pytest.mark.parametrize("size", [1, 2])
def test_profile_sets_the_gpus_beside_their_plans(gpus, small_text_model, size):
    gpus.show(size)
    flags = ["profile", small_text_model, "--device", "cuda", "-tp", size, *SMALL_FLAGS, "--max-model-len", 24]
    devices = gpus.engine(*flags, "--json").documents()[0]["devices"]
    assert [is_inside(device) for device in devices] == [True] * size


def test_profile_has_a_line_for_the_gpu(gpus, brief_whisper):
    table = gpus.engine("profile", brief_whisper, "--device", "cuda", "--max-num-seqs", 1).out
    assert re.search(r"GPU 0 +[\d.]+ [MG]iB +the plan is \+", table)


def test_profile_measures_each_model_of_a_server_alone(gpus, small_text_model, brief_whisper, tmp_path):
    models = {"text": {"model": small_text_model, "max_model_len": 24}, "speech": {"model": brief_whisper}}
    config = deployments.write(tmp_path / "config.yaml", models, max_num_seqs=1, device="cuda")
    report = gpus.engine("profile", "--config", config, "--json").documents()[0]
    for model in report["models"]:
        (device,) = model["devices"]
        assert 0 < device["measured_bytes"] <= device["planned_bytes"] <= report["devices"][0]["planned_bytes"]
