"""Models on one GPU or several, against the CPU."""

import subprocess

import numpy as np
import pictures
import pytest
import quantized_checkpoints
import random_text_models
import random_vision_models
import sounds
from gpu_scores import (
    BF16_BOUND,
    GATED_BOUND,
    LOGPROB_BOUND,
    SMALL,
    largest_difference,
    rows_of,
    steered,
    text_requests,
)
from gpus import ARE_REAL
from model_trace import read_trace
from quantized_checkpoints import AWQ, GPTQ

# For a model of three layers, as a share of the length of all the logits: four such roundings.
LOGIT_BOUND = 2e-3

GROUPS = [1, 2, 4]


def assert_matches_cpu(gpus, count, model, requests, bound=LOGPROB_BOUND, capability=75, **options):
    gpus.show(count, capability=capability)
    options = SMALL | options
    expected = gpus.generate_probe.answers(model, *requests, device="cpu", **options)
    answers = gpus.generate_probe.answers(model, *requests, device="cuda", tensor_parallel_size=count, **options)
    print(difference := largest_difference(answers, expected))
    assert difference < bound


@pytest.mark.parametrize("count", GROUPS)
def test_llama_matches_the_cpu(gpus, small_text_model, count):
    assert_matches_cpu(gpus, count, small_text_model, text_requests())


@pytest.mark.parametrize("options", [{"quantization": "int8"}, {"quantization": "int4"}], ids=str)
def test_weights_that_are_rounded_while_loading_match_the_cpu(gpus, small_text_model, options):
    assert_matches_cpu(gpus, 1, small_text_model, text_requests(), quantize_activations=False, **options)


@pytest.mark.parametrize("quantization", ["int8", "int4"])
def test_shares_that_are_rounded_while_loading_are_as_good_as_whole_matrices(gpus, small_text_model, quantization):
    """A share has scales of its own, so the CPU's rounded weights are no reference for it."""
    gpus.show(2)

    def scores(**options):
        answers = gpus.generate_probe.answers(small_text_model, *text_requests(), **SMALL | options)
        return np.array([row[0].logprob for row in rows_of(answers)])

    plain = scores(device="cpu")
    whole = scores(device="cpu", quantization=quantization, quantize_activations=False)
    shares = scores(device="cuda", tensor_parallel_size=2, quantization=quantization)
    assert 0 < np.linalg.norm(shares - plain) < 1.5 * np.linalg.norm(whole - plain)


@pytest.mark.parametrize("capability", [75, 80])
def test_bf16_matches_the_cpu(gpus, tmp_path, capability):
    model = random_text_models.make(tmp_path / "model", "qwen3", "bfloat16")
    assert_matches_cpu(gpus, 1, model, text_requests(), BF16_BOUND, capability)


@pytest.fixture(scope="module")
def source_of_codes(tmp_path_factory):
    return random_text_models.make(tmp_path_factory.mktemp("qwen2"), "qwen2", "float16", intermediate_size=128)


@pytest.mark.parametrize("count", GROUPS)
@pytest.mark.parametrize("recipe", [GPTQ, GPTQ | {"desc_act": True}, AWQ], ids=["gptq", "act-order", "awq"])
def test_a_quantized_checkpoint_matches_the_cpu(gpus, source_of_codes, tmp_path, recipe, count):
    # The CPU rounds the inputs of a quantized matmul, so the plain weights are the better reference.
    quantized, plain = quantized_checkpoints.convert(source_of_codes, tmp_path, recipe)
    gpus.show(count)
    expected = gpus.generate_probe.answers(plain, *text_requests(), device="cpu", **SMALL)
    answers = gpus.generate_probe.answers(
        quantized, *text_requests(), device="cuda", tensor_parallel_size=count, **SMALL
    )
    print(difference := largest_difference(answers, expected))
    assert difference < LOGPROB_BOUND


@pytest.mark.parametrize("count", GROUPS)
def test_vision_matches_the_cpu(gpus, each_vision_model, count):
    picture = pictures.saved(pictures.noise(140, 56))
    request = pictures.about(picture, question="?", max_tokens=3, **steered(70))
    assert_matches_cpu(gpus, count, each_vision_model, [request], GATED_BOUND, max_num_batched_tokens=64)


@pytest.mark.parametrize("count", GROUPS)
def test_whisper_matches_the_cpu(gpus, brief_whisper, tmp_path, count):
    """With beams, the rows of a recording share a span, and a step of 3 rows is padded."""
    gpus.show(count)
    clips = [sounds.write(tmp_path / f"{seed}.wav", sounds.music(0.8, seed)) for seed in range(2)]

    def logits(*flags):
        flags = ["--task", "transcription", "--model", brief_whisper, "--no-temperature-fallback", *flags]
        subprocess.run([gpus.build / "bin" / "model_probe", tmp_path / "trace", *map(str, flags)], check=True)
        return np.concatenate([rows for letter, rows in read_trace(tmp_path / "trace") if letter == "L"])

    for flags in ([*clips], [*clips, "--beam-size", 3]):
        expected = logits(*flags, "--device", "cpu")
        ours = logits(*flags, "--device", "cuda", "-tp", count, "--max-num-batched-tokens", 16)
        assert len(expected) > 12
        print(error := np.linalg.norm(ours - expected) / np.linalg.norm(expected))
        assert error < LOGIT_BOUND


@pytest.mark.parametrize("count", [1, 2])
def test_word_timestamps_match_the_cpu(gpus, brief_whisper, tmp_path, count):
    gpus.show(count)
    clip = sounds.write(tmp_path / "clip.wav", sounds.music(1.6))

    def words(*flags):
        (document,) = gpus.engine.transcripts(
            brief_whisper, clip, "--word-timestamps", "--no-temperature-fallback", *flags
        )
        return [word for segment in document["segments"] for word in segment["words"]]

    expected = words("--device", "cpu")
    assert expected
    assert words("--device", "cuda", "-tp", count) == [pytest.approx(word, abs=0.021) for word in expected]


@pytest.mark.parametrize("count", [1, 2])
def test_decode_steps_replay_and_equal_eager_ones(gpus, small_text_model, count):
    gpus.show(count)
    options = SMALL | {"device": "cuda", "tensor_parallel_size": count}
    requests = text_requests(longest=9)
    eager = gpus.generate_probe.answers(small_text_model, *requests, enforce_eager="true", **options)
    replayed = gpus.generate_probe.answers(small_text_model, *requests, **options)
    if ARE_REAL:
        # For a padded step, cuBLASLt and NCCL may add in another order.
        assert largest_difference(replayed, eager) < LOGPROB_BOUND
        return
    assert replayed == eager
    events = gpus.take_events()
    for gpu in range(count):
        # The second run's alone. Steps of 4, 2 and 1 rows have a graph for the decoder and one for sampling, each
        # replayed at the start. The prompts' step and steps with logprobs are sampled op by op.
        assert events.count(("graph", gpu)) == 6
        assert events.count(("replay", gpu)) == 6 + max(request.max_tokens for request in requests) - 1


@pytest.mark.slow
@pytest.mark.parametrize("count", GROUPS)
@pytest.mark.parametrize("architecture", ["llama", "mistral", "qwen3", "gpt2"])
def test_every_text_architecture_matches_the_cpu_in_a_crowd(gpus, tmp_path, architecture, count):
    window = {"sliding_window": 50} if architecture == "mistral" else {}
    model = random_text_models.make(tmp_path / "model", architecture, **window)
    requests = [request for longest in (600, 130, 64, 33, 17, 9) for request in text_requests(longest)]
    sizes = {"max_model_len": 1024, "max_num_seqs": 18, "max_num_batched_tokens": 300}
    assert_matches_cpu(gpus, count, model, requests, LOGPROB_BOUND if architecture == "gpt2" else GATED_BOUND, **sizes)


@pytest.mark.slow
@pytest.mark.parametrize("count", GROUPS)
@pytest.mark.parametrize("architecture", ["smolvlm", "qwen2_vl", "qwen2_5_vl"])
def test_every_vision_architecture_matches_the_cpu_on_several_pictures(gpus, tmp_path, architecture, count):
    model = random_vision_models.make(tmp_path / "model", architecture)
    files = [pictures.saved(pictures.noise(*size)) for size in ((300, 200), (30, 90))]
    requests = [pictures.about(*files, **steered(70)), pictures.about(files[1], **steered(71))]
    assert_matches_cpu(gpus, count, model, requests, GATED_BOUND, max_model_len=512, max_num_batched_tokens=100)
