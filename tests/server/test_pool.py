"""Models, and the media cache, that lend one another their memory."""

import asyncio
import os
import random

import deployments
import pictures
import pytest
from answers import answer_in
from async_http import CHAT, COMPLETIONS, ask, post, question
from gpus import is_inside, needs_simulator
from server_load import call, count, samples, sent
from server_process import Server, wait_for

MIB = 1 << 20
PAGE_TOKENS = 32
WIDE = {"num_hidden_layers": 4, "num_key_value_heads": 4, "head_dim": 128}
WIDE_TOKEN_BYTES = 4 * 4 * 128 * 2 * 2

# Two of the wide model on one thread: the budget, and the tokens of KV cache that release 0.1.0 gave each in it.
TWINS_BUDGET_MIB, TWINS_TOKENS_WITHOUT_POOL = 256, 6112


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    import random_text_models

    return random_text_models.make(tmp_path_factory.mktemp("wide"), "llama", **WIDE)


def prompt(theme, tokens):
    return random.Random(theme).choices(range(20, 256), k=tokens)


def completion(model, theme, tokens, **fields):
    usual = {"max_tokens": 3, "temperature": 0, "ignore_eos": True, "logprobs": 2}
    return post(COMPLETIONS, model=model, prompt=prompt(theme, tokens), **usual | fields)


def together(server, requests):
    async def everything():
        return await asyncio.gather(*(ask(server.port, request) for request in requests))

    return [answer_in(reply) for reply in asyncio.run(everything())]


def kv_caches(server):
    return {one["name"]: one["kv_cache"] for one in server.memory()["live"]["models"]}


def is_inside_the_plan(server):
    return os.environ.get("PLIMSOLL_SANITIZED") or server.peak_bytes() <= server.memory()["host"]["planned_bytes"]


def test_a_busy_model_holds_what_an_idle_one_does_not_and_gives_it_back(build, wide_model, tmp_path):
    twins = {name: {"model": wide_model} for name in ("busy", "idle")}
    config = deployments.write(tmp_path / "config.yaml", twins, host_memory=f"{TWINS_BUDGET_MIB}MiB")
    with Server(build, "--config", config) as server:
        plan = server.memory()["models"][1]
        waking = completion("idle", 0, plan["max_model_len"] - 3)
        usual = answer_in(call(server, completion("idle", 0, plan["max_model_len"] - 3, cache_salt="another")))
        # So much that the other model has to take some of it back.
        wanted_tokens = plan["max_kv_cache_tokens"] - plan["max_model_len"] // 2
        assert wanted_tokens >= 1.7 * TWINS_TOKENS_WITHOUT_POOL
        clients = plan["max_kv_cache_tokens"] // 512
        with sent(server, (completion("busy", seed, 512, max_tokens=1500, logprobs=None) for seed in range(clients))):
            wanted_bytes = wanted_tokens * WIDE_TOKEN_BYTES
            wait_for(lambda: kv_caches(server)["busy"]["held_bytes"] >= wanted_bytes, "the busy model to borrow")
            assert answer_in(call(server, waking)) == usual
            assert count(server, "num_preemptions_total", "busy") > 0
            assert count(server, "num_preemptions_total", "idle") == 0
        assert is_inside_the_plan(server)


def test_answers_are_the_same_bit_for_bit_whatever_was_lent(build, wide_model, tmp_path):
    import random_qwen3_5
    import random_text_models

    sliding = {"sliding_window": 48, "layer_types": ["sliding_attention", "full_attention"], "head_dim": 24}
    models = {
        "wide": {"model": wide_model},
        "sliding": {"model": random_text_models.make(tmp_path / "sliding", "gemma4_text", **sliding)},
        "int8": {"model": wide_model, "kv_cache_dtype": "int8", "quantization": "int8"},
        "hybrid": {"model": random_qwen3_5.make(tmp_path / "hybrid", text_only=True)},
    }
    keys = {"max_model_len": 256, "max_num_seqs": 16, "max_connections": 128}
    waves = [
        [completion(name, seed % 7, 60 + seed * 9, max_tokens=90, n=2, temperature=1, seed=seed) for seed in range(12)]
        for name in models
    ]
    mixed = random.Random(0).sample([request for wave in waves for request in wave], 48)

    apart = deployments.write(tmp_path / "apart.yaml", models, kv_cache_memory_bytes="32MiB", **keys)
    with Server(build, "--config", apart) as server:
        assert server.memory()["live"]["pool"]["capacity_bytes"] == 0
        expected = dict(zip(mixed, together(server, mixed), strict=True))

    config = deployments.write(tmp_path / "config.yaml", models, **keys)
    with Server(
        build, "--config", config, "--host-memory", deployments.smallest_budget(build, config) + 16 * MIB
    ) as server:
        borrowers = set()
        for wave in [*waves, mixed, *waves]:
            assert together(server, wave) == [expected[request] for request in wave]
            borrowers |= {name for name, use in kv_caches(server).items() if use["borrowed_bytes"]}
        assert borrowers >= {"wide", "int8"} and all(use["shared"] for use in kv_caches(server).values())
        assert count(server, "num_preemptions_total", "wide") > 0
        assert is_inside_the_plan(server)


def one_block_each(folder, model, **keys):
    models = {name: {"model": model} for name in ("first", "second")}
    return deployments.write(folder / "config.yaml", models, max_model_len=128, max_num_seqs=2, **keys)


def check_that_a_prefix_outlives_its_block(server):
    """The pool is two blocks of 8 pages, and each prompt leaves 3 pages cached."""

    def complete(model, seed):
        reply = call(server, completion(model, seed, 3 * PAGE_TOKENS + 1))
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"], answer_in(reply)

    page_bytes = server.memory()["live"]["pool"]["block_bytes"] // 8
    assert [complete("first", seed)[0] for seed in range(5)] == [0] * 5
    use = {"floor_bytes": 8, "held_bytes": 0, "cached_bytes": 15, "borrowed_bytes": 7}
    use = {figure: pages * page_bytes for figure, pages in use.items()}
    wait_for(lambda: kv_caches(server)["first"] == use | {"shared": True}, "the first model to have borrowed")
    metrics = {one.name: one.value for one in samples(server) if one.labels.get("model_name", "first") == "first"}
    assert {figure: metrics[f"plimsoll_kv_cache_{figure}"] for figure in use} == use
    assert metrics["plimsoll_pool_bytes"] == 16 * page_bytes

    # The oldest prompt is now the newest, and is all that is left of the block that goes back.
    before = complete("first", 0)
    assert before[0] == 3 * PAGE_TOKENS
    complete("second", 9)
    complete("second", 8)
    assert complete("first", 0) == before
    assert complete("first", 1)[0] == 0


def test_a_prefix_outlives_the_block_that_it_was_in(build, small_text_model, tmp_path):
    with Server(build, "--config", one_block_each(tmp_path, small_text_model)) as server:
        check_that_a_prefix_outlives_its_block(server)


@needs_simulator
@pytest.mark.parametrize("size", [1, 2])
def test_gpus_lend_and_take_nothing_after_ready(gpus, small_text_model, tmp_path, size):
    gpus.show(size)
    with gpus.serve("--config", one_block_each(tmp_path, small_text_model), "-tp", size) as server:
        gpus.take_events()
        check_that_a_prefix_outlives_its_block(server)
        server.wait_until_idle()
        assert {event.kind for event in gpus.take_events()} - {"sleep"} == {"replay"}
        assert all(is_inside(device) for device in server.memory()["devices"])


def test_a_given_size_is_neither_lent_nor_exceeded(engine, small_text_model, small_vision_model, tmp_path):
    models = {
        "given": {"model": small_text_model, "kv_cache_memory_bytes": "1MiB"},
        "text": {"model": small_text_model},
        "vision": {"model": small_vision_model},
    }
    config = deployments.write(tmp_path / "config.yaml", models, mm_processor_cache_gb=0.25)
    (plan,) = engine("plan", "--config", config, "--json").documents()
    lines = {(item["name"], item.get("model")): item["bytes"] for item in plan["host"]["items"]}
    assert lines["K/V pages", "given"] == MIB and lines["media cache", None] == 256 * MIB
    given, text, vision = plan["models"]
    assert given["max_kv_cache_tokens"] == given["kv_cache_tokens"]
    assert text["max_kv_cache_tokens"] == vision["max_kv_cache_tokens"] == 2 * text["kv_cache_tokens"]


def test_prefixes_take_the_idle_media_cache_and_an_image_takes_it_back(build, tmp_path):
    import random_vision_models

    model = random_vision_models.make(tmp_path / "vision", text_config=WIDE)
    picture = post(
        CHAT,
        messages=question("What?", pictures.saved(pictures.noise(200, 200))),
        temperature=0,
        max_tokens=4,
        logprobs=True,
    )
    keys = {"max_model_len": 512, "max_num_seqs": 1, "host_memory": "768MiB"}
    config = deployments.write(tmp_path / "config.yaml", {"vision": {"model": model}}, **keys)
    with Server(build, "--config", config) as server:
        report = server.memory()
        pool, (plan,) = report["live"]["pool"], report["models"]
        assert report["live"]["media_cache"]["shared"] and plan["kv_cache_tokens"] == 512
        assert "KV pool" not in {item["name"] for item in report["host"]["items"]}
        first = answer_in(call(server, picture))
        for seed in range(pool["capacity_bytes"] // (480 * WIDE_TOKEN_BYTES) + 2):
            call(server, completion("vision", seed, 481))
        assert kv_caches(server)["vision"]["borrowed_bytes"] > report["live"]["media_cache"]["capacity_bytes"] / 2
        assert [answer_in(call(server, picture)) for _ in range(2)] == [first] * 2
        assert count(server, "mm_cache_hits_total", "vision") >= 1
        assert is_inside_the_plan(server)


@needs_simulator
def test_cudnn_reads_a_prompt_that_spans_blocks(gpus, small_text_model, tmp_path):
    gpus.show(1, capability=80)
    models = {name: {"model": small_text_model} for name in ("first", "second")}
    keys = {"max_model_len": 320, "max_num_seqs": 1, "max_num_batched_tokens": 140, "host_memory": "4GiB"}
    config = deployments.write(tmp_path / "config.yaml", models, **keys)
    answers = []
    for sizes in ([], ["--kv-cache-memory-bytes", "1MiB"]):
        with gpus.serve("--config", config, *sizes) as server:
            assert kv_caches(server)["second"]["shared"] == (not sizes)
            gpus.take_log()
            answers.append(answer_in(call(server, completion("second", 0, 290))))
            assert "sdpa" in {line[0] for line in gpus.take_log()}
    assert answers[0] == answers[1]


def test_images_leave_the_prefixes_whole_where_pages_are_of_an_odd_size(build, tmp_path):
    import random_vision_models

    odd = {"num_hidden_layers": 3, "num_key_value_heads": 1, "head_dim": 128}  # 8 pages at int8 are 49.5 of 4 KiB.
    model = random_vision_models.make(tmp_path / "vision", text_config=odd)
    keys = {"max_model_len": 320, "max_num_seqs": 1, "kv_cache_dtype": "int8", "host_memory": "768MiB"}
    config = deployments.write(tmp_path / "config.yaml", {"vision": {"model": model}}, **keys)
    with Server(build, "--config", config) as server:
        assert server.memory()["live"]["media_cache"]["shared"]
        expected = {}
        for seed in range(24):
            request = completion("vision", seed, 8 * PAGE_TOKENS + 1)
            expected[request] = answer_in(call(server, request))
            image = pictures.saved(pictures.noise(200, 200, seed))
            answer_in(call(server, post(CHAT, messages=question("What?", image), max_tokens=1)))
        assert {request: answer_in(call(server, request)) for request in expected} == expected
