"""Activations of 16 bits on a GPU: their range, their memory, and the kernels that fusing leaves."""

import published_shapes
import pytest
import random_text_models
import text_reference
import torch
from generation import Request
from gpus import needs_simulator
from safetensors.torch import load_file, save_file

MIB = 1 << 20
LARGEST_F16 = 65504
SMALL = {"max_model_len": 64, "max_num_seqs": 1, "max_num_batched_tokens": 40}
# Powers of two, so that no weight is rounded again. The weights themselves stay within the range of f16.
LARGE_PRODUCTS = {"gate_proj": 2**9, "up_proj": 2**8}
LARGE_VALUES = {"input_layernorm": 2**6, "q_proj": 2**-6, "k_proj": 2**-6, "v_proj": 2**11}


def llama_with_gains(folder, dtype, gains):
    model = random_text_models.make(folder, "llama", dtype)
    tensors = load_file(model / "model.safetensors")
    scaled = {name: tensor * gains.get(name.split(".")[-2], 1) for name, tensor in tensors.items()}
    save_file(scaled, model / "model.safetensors", {"format": "pt"})
    return model


def largest_input(reference, name, tokens):
    seen = []
    with reference.get_submodule(name).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].abs().max())):
        text_reference.reference_scores(reference, tokens)
    return max(seen)


@pytest.mark.parametrize("capability", [75, 80])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_activations_beyond_the_range_of_f16_are_right(gpus, tmp_path, dtype, capability):
    """The gated product and the residual stream in any checkpoint, and attention's values too in one of BF16."""
    is_bf16 = dtype == "bfloat16"
    model = llama_with_gains(tmp_path / "model", dtype, LARGE_PRODUCTS | (LARGE_VALUES if is_bf16 else {}))
    gpus.show(1, capability=capability)
    tokens, scores = text_reference.run(
        gpus.generate_probe, model, text_reference.random_prompt(40), 4, device="cuda", **SMALL
    )

    reference = text_reference.load_reference(model)
    for name in ["mlp.down_proj", "input_layernorm"] + ["self_attn.o_proj"] * is_bf16:
        assert largest_input(reference, f"model.layers.1.{name}", tokens) > 4 * LARGEST_F16
    expected, _ = text_reference.reference_scores(reference, tokens)
    # It must lose less than transformers does in the one type of 16 bits that has the range.
    theirs, _ = text_reference.reference_scores(reference.to(torch.bfloat16), tokens)
    print(error := (scores - expected).norm(), bound := (theirs.float() - expected).norm())
    assert error < bound


@pytest.mark.parametrize("quantization", ["int8", "int4"])
def test_they_are_right_too_with_weights_that_are_rounded_while_loading(gpus, tmp_path, quantization):
    """The CPU rounds them alike. Its cache is f16, so attention's values stay small."""
    model = llama_with_gains(tmp_path / "model", "bfloat16", LARGE_PRODUCTS)
    prompt = text_reference.random_prompt(40)
    options = SMALL | {"quantization": quantization, "quantize_activations": False}
    tokens, scores = text_reference.run(gpus.generate_probe, model, prompt, 1, device="cuda", **options)
    _, expected = text_reference.run(gpus.generate_probe, model, prompt, 1, device="cpu", **options)

    reference = text_reference.load_reference(model)
    plain, _ = text_reference.reference_scores(reference, tokens)
    theirs, _ = text_reference.reference_scores(reference.to(torch.bfloat16), tokens)
    print(error := (scores - expected)[:-1].norm(), bound := (theirs.float() - plain)[:-1].norm())
    assert error < bound


def test_llama_8b_takes_under_1000_mib_for_a_step_of_8192_tokens(engine, tmp_path):
    model = published_shapes.write(tmp_path, published_shapes.LLAMA_8B)
    plan = engine.plan(model, "--gpus=80GiB", "--host-memory=8GiB", "--max-num-batched-tokens=8192")
    items = {item["name"]: item["bytes"] for item in plan["devices"][0]["items"]}
    # The stream in f32, and its norm and the gated product at 16 bits. Beside them lie the angles, in f32.
    assert items["activations and logits"] == 8192 * (4 * 4096 + 2 * 4096 + 2 * 14336 + 4 * 128)
    assert items["activations and logits"] + items["kernel workspace"] < 1000 * MIB


@needs_simulator
@pytest.mark.parametrize(("dtype", "capability"), [("bfloat16", 80), ("float16", 80), ("bfloat16", 75)])
@pytest.mark.parametrize("quantization", ["none", "int8", "int4"])
def test_a_decode_step_of_llama_has_at_most_10_kernels_a_layer(gpus, tmp_path, quantization, dtype, capability):
    gpus.show(1, capability=capability)

    def graph_kernels(layers):
        model = random_text_models.make(tmp_path / str(layers), "llama", dtype, num_hidden_layers=layers)
        options = {
            "max_num_seqs": 32,
            "max_num_batched_tokens": 32,
            "max_model_len": 1024,
            "quantization": quantization,
        }
        gpus.generate_probe.answers(model, Request([1], max_tokens=1), device="cuda", **options)
        return [int(words[2]) for words in gpus.take_log() if words[0] == "graph"]

    # Each of 1, 2, 4, 8, 16, 24 and 32 rows has a graph for the layers, and one for logits and sampling.
    added = [deep - shallow for shallow, deep in zip(graph_kernels(1), graph_kernels(2), strict=True)]
    print(added)
    assert added[1::2] == [0] * 7
    assert all(8 <= kernels <= 10 for kernels in added[::2])
