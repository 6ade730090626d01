"""Models that are partly on the CPU, beside one GPU or several, against the CPU alone."""

import asyncio

import deployments
import families
import pictures
import pytest
import quantized_checkpoints
import random_mixtures
import random_qwen3_5
import random_text_models
import reciter
import sounds
from async_http import COMPLETIONS, ask, post
from generation import Request
from gpu_scores import BF16_BOUND, GATED_BOUND, LOGPROB_BOUND, SMALL, largest_difference, steered, text_requests
from gpus import is_inside, needs_simulator
from server_load import call

MIB = 1 << 20
# In GiB. Any amount moves one part.
ONE_PART, EVERYTHING = 1e-9, 1
LAST_EXPERTS, LAST_LAYER = "the experts of layer 1,", "runs the matmuls of layer 1,"
ALL_LAYERS = "the matmuls of layers 0 to "


def assert_matches_cpu(gpus, model, amount, notice, count=1, bound=LOGPROB_BOUND, reference=None, **options):
    gpus.show(count, capability=options.pop("capability", 75))
    requests = options.pop("requests", None) or text_requests()
    options = SMALL | {"threads": 2} | options
    expected = gpus.generate_probe.answers(reference or model, *requests, device="cpu", **options)
    options |= {"device": "cuda", "tensor_parallel_size": count, "cpu_offload_gb": amount}
    job = gpus.generate_probe(model, requests, **options)
    assert notice in job.log
    print(difference := largest_difference(job.answers, expected))
    assert difference < bound


def make_mixture(folder, name="qwen3_moe"):
    return families.make(folder, random_mixtures.FAMILIES[name])


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    return make_mixture(tmp_path_factory.mktemp("mixture"))


@pytest.mark.parametrize(("amount", "notice", "count"), [(ONE_PART, LAST_EXPERTS, 1), (EVERYTHING, ALL_LAYERS, 2)])
def test_experts(gpus, mixture, amount, notice, count):
    assert_matches_cpu(gpus, mixture, amount, notice, count, GATED_BOUND)


@pytest.mark.parametrize(("amount", "notice", "count"), [(ONE_PART, LAST_LAYER, 2), (EVERYTHING, ALL_LAYERS, 1)])
def test_whole_layers(gpus, small_text_model, amount, notice, count):
    assert_matches_cpu(gpus, small_text_model, amount, notice, count)


SLIDING = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}


@pytest.mark.parametrize(("name", "count", "kv_type"), [("gpt_oss", 1, "auto"), ("qwen3_moe", 2, "int8")])
def test_attention_and_its_kv_cache(gpus, tmp_path, name, count, kv_type):
    """Each GPU has room for half of the cache. gpt-oss has sinks, and layers of two kinds that share their pages."""
    family = random_mixtures.FAMILIES[name]
    model = families.make(tmp_path, family._replace(shape=family.shape | (SLIDING if name == "gpt_oss" else {})))
    gpus.show(count)
    options = SMALL | {"kv_cache_memory_bytes": "64MiB", "kv_cache_dtype": kv_type}
    flags = [f"--{key}={value}" for key, value in options.items()]
    least = gpus.engine.plan(model, "--task=generate", "--device=cuda", "-tp", count, *flags)["devices"][0]
    options |= {"gpu_memory": least["minimum_bytes"] - 24 * MIB}
    # Its two choices share a page, which one of them copies.
    requests = [*text_requests(), Request([9] * 5, max_tokens=3, choices=2, **steered(80))]
    notice = "KV cache of 2 of 4 layers" if name == "gpt_oss" else "KV cache of 1 of 2 layers"
    assert_matches_cpu(gpus, model, "auto", notice, count, GATED_BOUND, requests=requests, **options)


@pytest.mark.parametrize("quantization", ["int4", "int8"])
def test_weights_that_are_rounded_while_loading(gpus, mixture, quantization):
    options = {"quantization": quantization, "quantize_activations": False}
    assert_matches_cpu(gpus, mixture, EVERYTHING, ALL_LAYERS, bound=GATED_BOUND, **options)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "recipe", [quantized_checkpoints.GPTQ | {"desc_act": True}, quantized_checkpoints.AWQ], ids=["act-order", "awq"]
)
def test_a_quantized_checkpoint(gpus, tmp_path, recipe, count):
    source = random_text_models.make(tmp_path / "qwen2", "qwen2", "float16", intermediate_size=128)
    quantized, plain = quantized_checkpoints.convert(source, tmp_path / "converted", recipe)
    assert_matches_cpu(gpus, quantized, EVERYTHING, ALL_LAYERS, count, reference=plain)


def test_mxfp4_experts_with_biases_and_bf16_activations(gpus, tmp_path):
    model = random_mixtures.make_mxfp4(tmp_path)
    assert_matches_cpu(gpus, model, EVERYTHING, ALL_LAYERS, 2, BF16_BOUND, capability=80)


def test_recurrent_layers_and_a_shared_expert(gpus, tmp_path):
    model = random_qwen3_5.make(tmp_path, experts=True, text_only=True, num_experts_per_tok=4)
    # A recurrent state gathers the GPU's roundings, so the bound is what they come to with nothing offloaded.
    plain = [gpus.generate_probe.answers(model, *text_requests(), device=each, **SMALL) for each in ("cuda", "cpu")]
    assert_matches_cpu(gpus, model, EVERYTHING, ALL_LAYERS, bound=1.5 * largest_difference(*plain))


def test_the_decoder_of_a_vision_model(gpus, small_vision_model):
    request = pictures.about(pictures.saved(pictures.noise(140, 56)), question="?", max_tokens=3, **steered(70))
    options = {"bound": GATED_BOUND, "requests": [request], "max_num_batched_tokens": 64}
    assert_matches_cpu(gpus, small_vision_model, EVERYTHING, ALL_LAYERS, **options)


def test_a_model_on_demand_answers_alike_after_each_load(gpus, small_text_model, tmp_path):
    entry = {"model": small_text_model, "on_demand": True, "cpu_offload_gb": ONE_PART, "kv_cache_memory_bytes": "40MiB"}
    config = deployments.write(tmp_path / "two.yaml", dict.fromkeys("ab", entry | SMALL))
    [least] = gpus.engine("plan", "--config", config, "--device=cuda", "--json").documents()[0]["devices"]
    with gpus.serve("--config", config, "--gpu-memory", least["minimum_bytes"] + 4 * MIB) as server:
        fields = {"prompt": [5, 6, 7] * 4, "max_tokens": 6, "temperature": 0, "logprobs": 1}
        first, *later = (call(server, post(COMPLETIONS, model=name, **fields)).json()["choices"] for name in "aba")
        assert later == [first] * 2
        assert server.memory()["live"]["models"][0]["loads"] == 2


def test_the_decoder_of_a_speech_model(gpus, brief_whisper, tmp_path):
    flags = [sounds.write(tmp_path / "clip.wav", sounds.music(0.8)), "--no-temperature-fallback", "--device"]
    [expected] = gpus.engine.transcripts(brief_whisper, *flags, "cpu")
    run = gpus.engine.transcribe(brief_whisper, "--output-format=json", *flags, "cuda", "--cpu-offload-gb", EVERYTHING)
    assert "the CPU runs the matmuls" in run.err
    assert run.documents()[0]["text"] == expected["text"] != ""


@needs_simulator
def test_a_server_that_fits_only_so_takes_nothing_after_ready(gpus, unsanitized, mixture, tmp_path):
    wide = {"moe_intermediate_size": 16_384}  # 42 MiB a layer.
    flags = [reciter.variant(mixture, tmp_path / "model", config=wide), "--load-format=dummy", "--threads=2"]
    flags += ["--max-model-len=128", "--max-num-seqs=4", "--max-num-batched-tokens=16"]
    least_bytes = gpus.engine.plan(*flags, "--device=cuda", "--port=0")["devices"][0]["minimum_bytes"]
    flags += ["--gpu-memory", least_bytes - 70 * MIB]
    assert "--cpu-offload-gb auto" in gpus.engine("serve", *flags, "--device=cuda", code=3).err

    with gpus.serve(*flags, "--cpu-offload-gb=auto") as server:
        gpus.take_events()
        requests = [post(COMPLETIONS, prompt=[n] * n, max_tokens=4, ignore_eos=True, logprobs=2) for n in (1, 5, 35)]

        async def together():
            return await asyncio.gather(*(ask(server.port, request) for request in requests))

        assert [reply.json()["usage"]["completion_tokens"] for reply in asyncio.run(together())] == [4] * 3
        server.wait_until_idle()
        assert {event.kind for event in gpus.take_events()} == {"replay"}
        memory = server.memory()
        assert memory["models"][0]["cpu_offload"]["expert_layers"] == 2
        assert all(map(is_inside, memory["devices"]))
        # The simulator has none of NVIDIA's libraries, and its GPU's arenas are in the process.
        host, gpu = memory["host"], memory["devices"][0]
        unused = sum(item["bytes"] for item in host["items"] if item["name"] in ("library kernels", "cuDNN"))
        arenas = sum(item["bytes"] for item in gpu["items"] if item["group"] != "overheads")
        assert 84 * MIB < server.peak_bytes() - arenas <= host["planned_bytes"] - unused
