"""Phi-3, SmolLM3, Mistral 3 and Gemma 4, beside those of transformers."""

import json

import families
import pytest
import quantized_checkpoints
from families import Case
from quantized_checkpoints import AWQ, GPTQ
from text_reference import assert_agrees, random_prompt, run

SLIDING, FULL = "sliding_attention", "full_attention"


def longrope(pairs, name="longrope"):
    factors = {
        "short_factor": [1 + 0.2 * i for i in range(pairs)],
        "long_factor": [1.5 + 3.0 * i for i in range(pairs)],
    }
    return {"rope_scaling": {"type": name} | factors}


def ministral(beta):
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 128.0, "mscale": 1.0, "mscale_all_dim": 1.0}
    return {"rope_parameters": yarn | {"original_max_position_embeddings": 16, "llama_4_scaling_beta": beta}}


def adjust_gemma(name, tensor):
    if name.endswith("q_norm.weight"):
        tensor *= 2 * len(tensor) ** -0.5  # Nothing else scales the scores.
    elif name == "model.norm.weight":
        tensor.abs_()[::2] *= -1  # Or a token would match its own embedding for ever.
    elif name.endswith("layer_scalar"):
        tensor.uniform_(0.6, 1.4)
    elif name.endswith(("router.scale", "per_expert_scale")):
        tensor += 1
    elif name.endswith("router.proj.weight"):
        tensor *= 30  # A near tie then has next to no weight.
    elif tensor.dim() == 3:
        tensor.normal_(0, 1.5 * tensor.shape[-1] ** -0.5)


GEMMA = {
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL, SLIDING, FULL],
    "sliding_window": 20,
    "head_dim": 16,
    "global_head_dim": 32,
    "vocab_size_per_layer_input": 285,
    "hidden_size_per_layer_input": 0,
}
GEMMA_SMALL = GEMMA | {"hidden_size_per_layer_input": 16, "num_kv_shared_layers": 2, "use_double_wide_mlp": True}
GEMMA_LARGE = GEMMA | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 3, "moe_intermediate_size": 32}
GEMMA_ROPE = {
    FULL: {"rope_type": "proportional", "rope_theta": 500.0, "partial_rotary_factor": 0.5, "factor": 2.0},
    SLIDING: {"rope_type": "default", "rope_theta": 50.0},
}


def gemma(shape, **feature):
    return Case("gemma4_text", shape, feature, adjust=adjust_gemma)


CASES = {
    "phi3": Case("phi3"),
    "phi3-window": Case("phi3", {}, {"sliding_window": 7}, "bfloat16"),
    "phi3-short": Case("phi3", {"original_max_position_embeddings": 512}, longrope(8)),
    "phi3-long": Case("phi3", {"original_max_position_embeddings": 32}, longrope(8, "su")),
    "phi4-mini": Case(
        "phi3",
        {"original_max_position_embeddings": 32, "partial_rotary_factor": 0.75, "tie_word_embeddings": True},
        longrope(6),
    ),
    "smollm3": Case("smollm3", {"num_hidden_layers": 4}),
    "smollm3-listed": Case("smollm3", {}, {"no_rope_layers": [0, 1]}),
    "smollm3-window": Case("smollm3", {"no_rope_layer_interval": 2}, {"use_sliding_window": True, "sliding_window": 7}),
    "ministral3": Case("ministral3", {"head_dim": 32} | ministral(0.0), ministral(0.5)),
    "gemma4-small": gemma(GEMMA_SMALL, final_logit_softcapping=4.0),
    "gemma4-large": gemma(GEMMA_LARGE, rope_parameters=GEMMA_ROPE),
    "gemma4-experts": gemma(GEMMA_LARGE | GEMMA_EXPERTS)._replace(dtype="float16"),
    "gemma4-wide": gemma(GEMMA | {"num_hidden_layers": 2, "layer_types": [SLIDING, FULL], "global_head_dim": 512}),
    "relu": Case("llama", {}, {"hidden_act": "relu"}),
}
EACH_PROGRAM = ["phi4-mini", "smollm3", "ministral3", "gemma4-small", "gemma4-experts", "gemma4-wide"]


@pytest.mark.parametrize("name", CASES)
def test_random_checkpoint(generate_probe, tmp_path, name):
    families.assert_matches_transformers(generate_probe, tmp_path, CASES[name])


@pytest.mark.parametrize("name", EACH_PROGRAM)
def test_an_answer_is_the_same_alone_and_in_a_batch(generate_probe, tmp_path, name):
    families.assert_same_alone_and_in_a_batch(generate_probe, families.make(tmp_path, CASES[name]))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", EACH_PROGRAM)
def test_on_gpus(gpus, tmp_path, name, count):
    families.assert_matches_on_gpus(gpus, count, families.make(tmp_path, CASES[name]))


@pytest.mark.parametrize("recipe", [GPTQ, GPTQ | {"desc_act": True}, AWQ], ids=["gptq", "act-order", "awq"])
@pytest.mark.parametrize("count", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_fused_matrices_may_be_quantized(request, generate_probe, tmp_path, recipe, count):
    source = families.make(tmp_path / "source", Case("phi3", {"intermediate_size": 128}, dtype="float16"))
    quantized, plain = quantized_checkpoints.convert(source, tmp_path, recipe)
    if count:
        families.assert_matches_on_gpus(request.getfixturevalue("gpus"), count, quantized, reference=plain)
    else:
        assert_agrees(families.load_reference(plain), *run(generate_probe, quantized, random_prompt(50)))


def test_layers_that_share_keys_share_their_cache(engine, tmp_path):
    def cache_bytes(shared_layers):
        keys = families.SHAPE | GEMMA | {"architectures": ["Gemma4ForCausalLM"], "num_kv_shared_layers": shared_layers}
        (tmp_path / "config.json").write_text(json.dumps(keys | {"global_head_dim": keys["head_dim"]}))
        plan = engine.plan(tmp_path, "--max-num-seqs", 1, "--no-enable-prefix-caching")
        return next(item["bytes"] for item in plan["host"]["items"] if item["name"] == "K/V pages")

    assert cache_bytes(0) == 2 * cache_bytes(2)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"use_bidirectional_attention": "all"}, '"use_bidirectional_attention" must be null or vision'),
        ({"num_kv_shared_layers": 3}, '"num_kv_shared_layers" must leave a layer of each type'),
        ({"per_layer_config": {"01": {"intermediate_size": 8}}}, '"per_layer_config/01" must have only head_dim'),
    ],
)
def test_other_variants_of_gemma_are_refused_by_key(engine, tmp_path, keys, complaint):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["Gemma4ForCausalLM"]} | GEMMA | keys))
    assert complaint in engine("plan", tmp_path, code=1).err
