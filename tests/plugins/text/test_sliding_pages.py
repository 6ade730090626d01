"""A sliding layer gives back the pages behind its window, and no answer depends on that."""

import json

import families
import published_shapes
import pytest
import random_mixtures
import torch
from families import Case
from generation import Request
from gpus import ARE_REAL
from published_shapes import GEMMA_12B
from text_reference import assert_agrees, random_prompt, run

SLIDING, FULL = "sliding_attention", "full_attention"
WINDOW = {"sliding_window": 40}
CONTEXT, STEP = 512, 24
LAYER_BYTES = 2 * 2 * 16 * 2  # Of one token.


def sharpen(name, tensor):
    if name.endswith("q_norm.weight"):
        tensor *= 2 * len(tensor) ** -0.5


def gemma4(**keys):
    """Its full layers are twice as wide as the others."""
    types = [SLIDING, SLIDING, SLIDING, FULL, SLIDING, FULL]
    shape = {"num_hidden_layers": 6, "layer_types": types, "head_dim": 16, "global_head_dim": 32}
    plain = {"hidden_size_per_layer_input": 0, "tie_word_embeddings": False}
    return Case("gemma4_text", shape | plain | WINDOW | keys, adjust=sharpen)


GEMMA3 = {"num_hidden_layers": 6, "head_dim": 16, "sliding_window_pattern": 3, "query_pre_attn_scalar": 16}
QWEN2 = {"num_hidden_layers": 3, "use_sliding_window": True, "max_window_layers": 2}
LONG_ROPE = {
    "original_max_position_embeddings": 320,
    "rope_scaling": {"type": "longrope", "short_factor": [1.0] * 8, "long_factor": [3.0] * 8},
}
CASES = {
    "gemma3": Case("gemma3_text", GEMMA3 | WINDOW | {"tie_word_embeddings": False}, adjust=families.offset_norms),
    "gemma4": gemma4(),
    "gemma4-shared": gemma4(num_kv_shared_layers=2),
    "gpt-oss": random_mixtures.case("gpt_oss", random_mixtures.GPT_OSS | WINDOW, {}),
    "mistral": Case("mistral", WINDOW),
    "phi3": Case("phi3", WINDOW | LONG_ROPE),
    "qwen2": Case("qwen2", QWEN2 | WINDOW),
}
TIGHT = {"max_model_len": CONTEXT, "max_num_batched_tokens": STEP}
# A step as long as the context: the pool then has every page of every sequence.
ROOMY = {"max_model_len": CONTEXT, "max_num_batched_tokens": CONTEXT, "enable_prefix_caching": False}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: families.make(tmp_path_factory.mktemp(name), case) for name, case in CASES.items()}


def kv_bytes(plan):
    account = (plan["devices"] or [plan["host"]])[0]
    return next(item["bytes"] for item in account["items"] if item["name"] == "K/V pages")


def least_kv_bytes(engine, folder, *flags):
    bounds = ["--max-model-len", CONTEXT, "--max-num-batched-tokens", STEP, "--max-num-seqs", 1]
    return kv_bytes(engine.plan(folder, *bounds, "--no-enable-prefix-caching", *flags))


def request(prompt, max_tokens=20, **fields):
    return Request(
        prompt, **{"temperature": 1, "seed": 1, "ignore_eos": True, "logprobs": 2} | fields, max_tokens=max_tokens
    )


def results(answers):
    return [(answer.prompt_logprobs, [choice.logprobs for choice in answer.choices]) for answer in answers]


def mixed_requests():
    system = random_prompt(150)
    return [
        request(system + random_prompt(9), choices=3),
        request(random_prompt(300), 40, prompt_logprobs=1),
        request(system + random_prompt(21), 90),
        request(random_prompt(5), 170, choices=2),
        request(random_prompt(CONTEXT - 12), 12),
        # It repeats itself, so drafts are looked up, and some are rejected.
        request([5, 6, 7] * 30, 150, temperature=0, logit_bias={5: 12, 6: 12, 7: 12}),
    ]


@pytest.mark.parametrize("name", CASES)
def test_answers_are_the_same_in_the_least_pool(engine, generate_probe, models, name):
    least = least_kv_bytes(engine, models[name])
    expected = generate_probe.answers(models[name], *mixed_requests(), together=False, **ROOMY)
    for pool in (least, 2 * least):
        answers = generate_probe.answers(models[name], *mixed_requests(), kv_cache_memory_bytes=pool, **TIGHT)
        assert results(answers) == results(expected)


@pytest.mark.parametrize("name", ["gemma3", "gemma4-shared"])
def test_an_int8_cache_too(engine, generate_probe, models, name):
    pool = least_kv_bytes(engine, models[name], "--kv-cache-dtype", "int8")
    expected, answers = (
        generate_probe.answers(models[name], *mixed_requests(), kv_cache_dtype="int8", **options)
        for options in (ROOMY, TIGHT | {"kv_cache_memory_bytes": pool})
    )
    assert results(answers) == results(expected)


@pytest.mark.parametrize("name", [name for name in CASES if name != "phi3"])
def test_scores_in_the_least_pool_agree_with_transformers(engine, generate_probe, models, name):
    pool = least_kv_bytes(engine, models[name])
    tokens, scores = run(generate_probe, models[name], random_prompt(400), kv_cache_memory_bytes=pool, **TIGHT)
    assert_agrees(families.load_reference(models[name]), tokens, scores)


@pytest.mark.parametrize("name", ["gemma3", "gemma4-shared", "gpt-oss", "mistral"])
def test_a_next_turn_and_a_system_prompt_are_reused_past_the_window(engine, generate_probe, models, name):
    system = random_prompt(200)
    first = request(system + random_prompt(10), 90)
    [answer] = generate_probe.answers(models[name], first, **ROOMY)
    chat = [first, request(first.prompt + answer.choices[0].tokens + random_prompt(30))]
    questions = [request(system + random_prompt(length)) for length in (11, 12)]
    pool = least_kv_bytes(engine, models[name]) + 64 * 2 * LAYER_BYTES  # Two of Mistral's pages more.
    for requests, cached in ((chat, 288), (questions, 192)):
        answers = generate_probe.answers(models[name], *requests, together=False, kv_cache_memory_bytes=pool, **TIGHT)
        assert [answer.usage.cached_tokens for answer in answers] == [0, cached]
        assert results(answers) == results(generate_probe.answers(models[name], *requests, **ROOMY))


def test_a_sliding_layer_is_planned_for_its_window_and_one_step(engine, models):
    window = 96  # 40 tokens and a step of 24, which may start anywhere in a page.
    assert least_kv_bytes(engine, models["gemma3"]) == (2 * CONTEXT + 4 * window) * LAYER_BYTES
    assert least_kv_bytes(engine, models["mistral"]) == 2 * window * LAYER_BYTES
    assert least_kv_bytes(engine, models["gemma4"]) == (2 * 2 * CONTEXT + 4 * window) * LAYER_BYTES


def test_a_given_cache_shortens_the_step_before_the_context(engine, models):
    pool = least_kv_bytes(engine, models["gemma3"])
    plan = engine.plan(models["gemma3"], "--max-model-len", CONTEXT, "--kv-cache-memory-bytes", pool)
    assert (plan["models"][0]["max_num_batched_tokens"], kv_bytes(plan)) == (25, pool)
    flags = ["--max-model-len", CONTEXT, "--kv-cache-memory-bytes", pool - 1]
    assert "holds 480 tokens, but 512 need 176.0 KiB" in engine("plan", models["gemma3"], *flags, code=2).err


GEMMA_12B_FLAGS = ["--quantization", "int4", "--gpus", "1x12GiB", "--host-memory", "8GiB"]


def test_gemma_3_12b_has_a_long_context_on_12_gib(engine, tmp_path):
    [model] = engine.plan(published_shapes.write(tmp_path, GEMMA_12B), *GEMMA_12B_FLAGS)["models"]
    assert model["kv_cache_tokens"] >= model["max_model_len"] >= 32_768
    assert model["max_num_seqs"] >= 32 and model["max_num_batched_tokens"] >= 512


def test_the_published_gemma_3_12b_plans_as_its_shape_does(engine, data, tmp_path):
    folders = data.parent / "models" / "gemma-3-12b", published_shapes.write(tmp_path, GEMMA_12B)
    theirs, ours = (engine.plan(folder, *GEMMA_12B_FLAGS) for folder in folders)
    assert theirs["models"][0]["max_model_len"] >= 32_768
    assert theirs["devices"] == ours["devices"]


@pytest.mark.parametrize("layers", [26, 34, 62])
def test_no_layout_of_gemma_3_wastes_a_byte(engine, tmp_path, layers):
    keys = families.SHAPE | {"architectures": ["Gemma3ForCausalLM"], "num_hidden_layers": layers, "head_dim": 16}
    (tmp_path / "config.json").write_text(json.dumps(keys | {"sliding_window": CONTEXT}))
    assert least_kv_bytes(engine, tmp_path) == layers * CONTEXT * LAYER_BYTES


@pytest.mark.parametrize(
    ("name", "count", "capability", "step"),
    [
        ("gemma4-shared", 1, 80, STEP),
        pytest.param("gemma3", 2, 75, STEP, marks=pytest.mark.slow),
        pytest.param("gemma4", 1, 80, 140, marks=pytest.mark.slow),
        pytest.param("gpt-oss", 1, 75, STEP, marks=pytest.mark.slow),
        pytest.param("mistral", 1, 80, 140, marks=pytest.mark.slow),
    ],
)
def test_gpus_agree_with_the_cpu_in_a_tight_pool(gpus, generate_probe, models, name, count, capability, step):
    """The second request resumes past the window, and its three choices are padded to a CUDA graph of four rows."""
    gpus.show(count, capability=capability)
    shape = ["--max-model-len", CONTEXT, "--max-num-batched-tokens", step, "--max-num-seqs", 1]
    plan = gpus.engine.plan(models[name], *shape, "--no-enable-prefix-caching", "--gpus", f"{count}x8GiB", "-tp", count)
    options = {"max_model_len": CONTEXT, "max_num_batched_tokens": step, "max_num_seqs": 4, "host_memory": "4GiB"}
    options |= {"device": "cuda", "tensor_parallel_size": count, "kv_cache_memory_bytes": kv_bytes(plan) + 48 * 1024}
    prompt = random_prompt(446)
    requests = [request(prompt, 5), request(prompt[:430] + prompt[:9], 5, choices=3)]
    answers = gpus.generate_probe.answers(models[name], *requests, together=False, **options)
    assert answers[1].usage.cached_tokens == 416
    if not ARE_REAL:
        assert {line[0] for line in gpus.take_log()} >= ({"replay", "sdpa"} if step > STEP else {"replay"})

    choices = [(answer.prompt_tokens, choice) for answer in answers for choice in answer.choices]
    scored = [request(tokens + choice.tokens, 1, prompt_logprobs=0) for tokens, choice in choices]
    differences = [
        ours[0].logprob - theirs[0].logprob
        for (_, choice), cpu in zip(choices, generate_probe.answers(models[name], *scored, **ROOMY), strict=True)
        for ours, theirs in zip(choice.logprobs, cpu.prompt_logprobs[-len(choice.tokens) :], strict=True)
    ]
    difference = torch.tensor(differences).abs()
    print(f"mean difference {difference.mean():.5f}, largest {difference.max():.5f}")
    assert difference.mean() < families.GPU_MEAN_BOUND and difference.max() < 10 * families.GPU_MEAN_BOUND
