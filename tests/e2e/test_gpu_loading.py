"""Weights go to a GPU as the file has them."""

import json
import re
import shutil
from itertools import dropwhile, takewhile

import pictures
import pytest
import quantized_checkpoints
import random_text_models
import reciter
from generation import Request
from gpus import needs_simulator
from quantized_checkpoints import AWQ, GPTQ
from safetensors.torch import load_file, save_file

pytestmark = needs_simulator

SMALL = {"max_model_len": 32, "max_num_seqs": 1, "max_num_batched_tokens": 8, "enforce_eager": "true"}
BRIEF = ["--prompt", "a", "--max-tokens", 1, "--max-model-len", 32, "--max-num-batched-tokens", 8, "--max-num-seqs", 1]
# Too little for the large ring, so that a piece is 576 KiB.
TIGHT = "2GiB"
DOWN = "model.layers.0.mlp.down_proj"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A wide matrix takes more than one piece, and ends in a part of one. No vocabulary divides by 4."""

    def make(architecture, dtype, **overrides):
        folder = tmp_path_factory.mktemp(architecture)
        return random_text_models.make(folder, architecture, dtype, vocab_size=517, **overrides)

    one_layer = {"num_hidden_layers": 1, "tie_word_embeddings": False}
    return {
        "f16": make("qwen2", "float16", intermediate_size=4736, **one_layer),
        "bf16": make("llama", "bfloat16", intermediate_size=1024, **one_layer),
        "transposed f32": make("gpt2", "float32", n_inner=2432, n_layer=1),
        "for codes": make("llama", "float16", hidden_size=128, intermediate_size=8448, **one_layer),
    }


def model_of(sources, folder, source, recipe):
    """And a checkpoint of plain numbers with the same weights."""
    return quantized_checkpoints.convert(sources[source], folder, recipe) if recipe else (sources[source],) * 2


def loading_bytes(log):
    """The uploads up to the first result that is read."""
    since = dropwhile(lambda words: words[0] != "upload", log)
    return sum(
        int(words[2]) for words in takewhile(lambda words: words[0] != "download", since) if words[0] == "upload"
    )


@pytest.mark.parametrize(
    ("source", "recipe", "count", "options"),
    [
        ("f16", None, 1, {}),
        ("f16", None, 2, {}),
        ("bf16", None, 1, {"quantization": "int8", "quantize_activations": False}),
        ("transposed f32", None, 1, {}),
        ("for codes", GPTQ | {"group_size": 32}, 2, {}),
        ("for codes", AWQ | {"group_size": 32}, 1, {}),
    ],
)
def test_the_gpus_get_the_files_bytes_and_answer_as_the_cpu(gpus, sources, tmp_path, source, recipe, count, options):
    model, plain = model_of(sources, tmp_path, source, recipe)
    request = Request([3, 516, 200], max_tokens=1, prompt_logprobs=0)

    def scores(folder, **more):
        (answer,) = gpus.generate_probe.answers(folder, request, **SMALL | options | more)
        return [row[0].logprob for row in answer.prompt_logprobs]

    gpus.show(count)
    gpus.trace()
    ours = scores(model, device="cuda", tensor_parallel_size=count, host_memory=TIGHT)
    tensors = load_file(model / "model.safetensors")
    stored_bytes = sum(tensor.nbytes for name, tensor in tensors.items() if not name.endswith("g_idx"))
    print(copied_bytes := loading_bytes(gpus.take_log()), stored_bytes)
    assert copied_bytes == pytest.approx(stored_bytes, rel=0.05)
    # The bound of test_gpu_models.py.
    assert ours == pytest.approx(scores(plain, device="cpu"), abs=0.04)
    assert scores(model, device="cuda", tensor_parallel_size=count, host_memory="5GiB") == ours


def test_rows_that_are_picked_from_a_table_are_those_of_the_cpu(gpus, small_vision_model, tmp_path):
    """Tiles that are smaller than the model learned take some of its positions."""
    model = reciter.variant(small_vision_model, tmp_path / "model")
    path = model / "preprocessor_config.json"
    keys = json.loads(path.read_text()) | {"max_image_size": {"longest_edge": 48}, "do_image_splitting": False}
    path.unlink()
    path.write_text(json.dumps(keys))
    request = pictures.about(pictures.saved(pictures.noise(48, 48)), question="?", max_tokens=1, prompt_logprobs=0)
    options = SMALL | {"max_model_len": 128, "max_num_batched_tokens": 64}

    def scores(device):
        (answer,) = gpus.generate_probe.answers(model, request, device=device, **options)
        return [row[0].logprob for row in answer.prompt_logprobs]

    assert scores("cuda") == pytest.approx(scores("cpu"), abs=0.04)


@pytest.mark.parametrize(
    ("source", "recipe", "name", "value"),
    [
        ("f16", None, f"{DOWN}.weight", "inf"),
        ("bf16", None, "lm_head.weight", "nan"),
        ("transposed f32", None, "transformer.h.0.mlp.c_fc.weight", "nan"),
        ("f16", AWQ | {"group_size": 32}, f"{DOWN}.scales", "-inf"),
    ],
)
def test_damage_that_a_thread_finds_is_named_as_on_the_cpu(gpus, sources, tmp_path, source, recipe, name, value):
    model, _ = model_of(sources, tmp_path, source, recipe)
    damaged = tmp_path / "damaged"
    damaged.mkdir()
    for path in model.glob("*.json"):
        shutil.copy(path, damaged)
    tensors = load_file(model / "model.safetensors")
    tensors[name].view(-1)[-3] = float(value)
    save_file(tensors, damaged / "model.safetensors")

    def complaint(device):
        run = gpus.engine.generate(damaged, *BRIEF, "--device", device, "--host-memory", TIGHT, code=1)
        return run.err.splitlines()[-1]

    assert re.search(rf"'{name}' is damaged: element {tensors[name].numel() - 3} is", expected := complaint("cpu"))
    assert complaint("cuda") == expected
