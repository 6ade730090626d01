"""Gemma 3 and 4, Mistral 3, Qwen3-VL and Qwen3.5 with images, against transformers and its processors."""

import dataclasses
import json
import shutil
from typing import NamedTuple

import pytest
import random_image_families
import safetensors.torch
from random_text_models import END_OF_TEXT, END_OF_TURN
from vision_reference import (
    CONVERSATION,
    IMAGE,
    MEAN_BOUND,
    PICTURES,
    assert_agrees,
    converse,
    differences,
    inputs_of,
    load_reference,
    opened,
    request_for,
    text,
    turn,
)


class Case(NamedTuple):
    kind: str
    keys: dict = {}


CASES = {kind: Case(kind) for kind in random_image_families.FAMILIES} | {
    "gemma4-clipped": Case("gemma4", {"vision_config": {"use_clipped_linears": True}}),
    "gemma4-large": Case(
        "gemma4",
        {
            "vision_config": {"standardize": True, "head_dim": 24},
            "text_config": {"use_bidirectional_attention": "vision", "hidden_size_per_layer_input": 0},
        },
    ),
}
# Gemma 3's newlines meet those of the text on both sides.
QUESTION = [turn("user", IMAGE, text("\nand"), IMAGE, text("what are these"))]


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    made = {}

    def checkpoint(name):
        if name not in made:
            folder = tmp_path_factory.mktemp(name)
            made[name] = folder, random_image_families.make(folder, CASES[name].kind, **CASES[name].keys)
        return made[name]

    return checkpoint


@pytest.mark.parametrize("name", CASES)
def test_a_conversation_agrees(generate_probe, checkpoints, name):
    folder, processor = checkpoints(name)
    answer = converse(generate_probe, folder)
    assert_agrees(load_reference(folder), inputs_of(processor, CONVERSATION, PICTURES), answer)


@pytest.mark.parametrize("name", ["gemma3", "gemma4-large", "mistral3", "qwen3_vl", "qwen3_5"])
def test_an_answer_is_the_same_alone_in_a_batch_and_from_the_caches(generate_probe, checkpoints, name):
    folder, processor = checkpoints(name)
    # Those that go on differently share pages up to the middle of an image.
    talks = [(QUESTION, PICTURES[:2]), (CONVERSATION, PICTURES), (QUESTION, PICTURES[:2]), (QUESTION, PICTURES[::2])]
    requests = [dataclasses.replace(request_for(*talk, 12), prompt_logprobs=None) for talk in talks]
    alone = generate_probe.answers(folder, *requests, together=False, enable_prefix_caching="false")
    assert alone[0].prompt_tokens == inputs_of(processor, *talks[0])["input_ids"][0].tolist()

    cached = generate_probe.answers(folder, *requests, together=False)
    assert cached[2].usage.cached_tokens > 0
    batched = generate_probe.answers(folder, *requests, max_num_batched_tokens=9, max_num_seqs=3, threads=2)
    # The KV cache holds little more than the longest, so the others are preempted.
    context = len(alone[1].prompt_tokens) + 12
    crowded = generate_probe.answers(
        folder, *requests, max_model_len=context, kv_cache_memory_bytes=768 * (context + 32)
    )
    for answers in (cached, batched, crowded):
        assert [answer.choices[0].logprobs for answer in answers] == [answer.choices[0].logprobs for answer in alone]


@pytest.mark.parametrize("name", ["gemma3", "gemma4-large"])
def test_whole_images_fit_the_least_pool_of_a_sliding_layer(engine, generate_probe, checkpoints, name):
    folder, _ = checkpoints(name)
    talks = [([turn("user", text("so " * count), IMAGE, text("or"), IMAGE)], PICTURES[:2]) for count in (70, 85, 3)]
    requests = [request_for(*talk, 12) for talk in talks]
    roomy = generate_probe.answers(folder, *requests, together=False, max_num_batched_tokens=1024)
    context = len(roomy[1].prompt_tokens) + 12

    def kv_bytes(step):
        flags = ["--max-model-len", context, "--max-num-seqs", 2, "--max-num-batched-tokens", step]
        plan = engine.plan(folder, *flags, "--no-enable-prefix-caching")
        return next(item["bytes"] for item in plan["host"]["items"] if item["name"] == "K/V pages") // 2

    least = kv_bytes(16)
    assert least < kv_bytes(context)
    tight = generate_probe.answers(
        folder, *requests, max_model_len=context, max_num_seqs=2, kv_cache_memory_bytes=least
    )
    for ours, expected in zip(tight, roomy, strict=True):
        assert (ours.prompt_logprobs, ours.choices[0].logprobs) == (
            expected.prompt_logprobs,
            expected.choices[0].logprobs,
        )


@pytest.mark.parametrize("name", ["gemma3", "gemma4-large"])
def test_the_comparison_would_show_attention_in_one_direction(generate_probe, checkpoints, name):
    folder, processor = checkpoints(name)
    inputs = inputs_of(processor, CONVERSATION, PICTURES)
    del inputs["token_type_ids" if name == "gemma3" else "mm_token_type_ids"]
    assert differences(load_reference(folder), inputs, converse(generate_probe, folder))[0].mean() > 5 * MEAN_BOUND


def test_the_comparison_would_show_a_lack_of_deepstack(generate_probe, checkpoints):
    folder, processor = checkpoints("qwen3_vl")
    reference = load_reference(folder)
    reference.model.visual.deepstack_visual_indexes = [0]
    inputs = inputs_of(processor, CONVERSATION, PICTURES)
    assert differences(reference, inputs, converse(generate_probe, folder))[0].mean() > 5 * MEAN_BOUND


def test_whole_images_go_with_long_frequencies(generate_probe, tmp_path):
    factors = {"short_factor": [1.0] * 8, "long_factor": [2.0] * 8, "original_max_position_embeddings": 16}
    ropes = {
        "full_attention": {"rope_type": "longrope", "rope_theta": 1e4, "factor": 2.0} | factors,
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }
    processor = random_image_families.make(tmp_path, "gemma3", text_config={"rope_parameters": ropes})
    answer = converse(generate_probe, tmp_path)
    assert_agrees(load_reference(tmp_path), inputs_of(processor, CONVERSATION, PICTURES), answer)


def as_first_published(name, tensor):
    if "experts." in name:
        return name, tensor.transpose(1, 2).contiguous()
    return name.replace("vision_tower.", "vision_tower.vision_model."), tensor


@pytest.mark.parametrize("kind", ["gemma3", "qwen3_vl_moe"])
def test_the_publishers_own_layout_gives_the_same_scores(generate_probe, tmp_path, kind):
    processor = random_image_families.make(tmp_path, kind)
    expected = converse(generate_probe, tmp_path)
    file = tmp_path / "model.safetensors"
    saved = safetensors.torch.load(file.read_bytes())
    published = dict(as_first_published(*item) for item in saved.items())
    assert {name: each.shape for name, each in published.items()} != {name: each.shape for name, each in saved.items()}
    safetensors.torch.save_file(published, file)
    assert converse(generate_probe, tmp_path) == expected
    assert_agrees(load_reference(tmp_path), inputs_of(processor, CONVERSATION, PICTURES), expected)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("gemma4", "google-gemma-4-31B-it"),
        ("mistral3", "mistralai-Ministral-3-14B-Reasoning-2512"),
        ("qwen3_5", "Qwen3.5-4B"),
    ],
)
def test_published_templates_give_the_processors_tokens(generate_probe, checkpoints, llama_cpp_models, name, template):
    folder, processor = checkpoints(name)
    file = llama_cpp_models / "templates" / f"{template}.jinja"
    tokens = {"bos_token": END_OF_TEXT, "eos_token": END_OF_TURN}
    prompt = processor.tokenizer.apply_chat_template(
        CONVERSATION, chat_template=file.read_text(), add_generation_prompt=True, tokenize=False, **tokens
    )
    expected = processor(text=prompt, images=list(map(opened, PICTURES)))["input_ids"][0]
    [answer] = generate_probe.answers(folder, request_for(CONVERSATION, PICTURES, 1), chat_template=file)
    assert answer.prompt_tokens == list(expected)


def test_gemma_3_as_transformers_4_holds_it_gives_the_same_scores(generate_probe, checkpoints, tmp_path):
    original = checkpoints("gemma3")[0]
    folder = shutil.copytree(original, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"transformers_version": "4.57.0"}))
    tensors = load_reference(original).state_dict()
    renamed = {name.replace("vision_tower.", "vision_tower.vision_model."): tensors[name].clone() for name in tensors}
    safetensors.torch.save_file(renamed, folder / "model.safetensors")
    assert converse(generate_probe, folder) == converse(generate_probe, original)


def test_pan_and_scan_is_refused_by_name(engine, checkpoints):
    options = json.dumps({"do_pan_and_scan": True})
    assert "do_pan_and_scan" in engine("plan", checkpoints("gemma3")[0], "--mm-processor-kwargs", options, code=2).err


@pytest.mark.parametrize("name", ["gemma3", "gemma4-large", "mistral3", "qwen3_vl"])
def test_the_worst_case_stays_inside_the_plan(engine, checkpoints, name, unsanitized):
    flags = ["--max-model-len", 600, "--max-num-seqs", 3, "--max-image-pixels", 100_000, "--threads", 1]
    assert "pass  memory" in engine("plugins", "check", checkpoints(name)[0], *flags).out


def test_gemma_3_12b_plans_with_its_images(engine, data, tmp_path):
    text_config = json.loads((data.parent / "models" / "gemma-3-12b" / "config.json").read_text())
    tower = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
    config = {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "text_config": text_config,
        "vision_config": tower | {"image_size": 896, "patch_size": 14},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    plan = engine.plan(tmp_path, "--host-memory", "64GiB", "--max-model-len", 1024, "--max-num-batched-tokens", 64)
    [model] = plan["models"]
    assert plan["fits"]
    assert model["max_image_tokens"] == 256 + 6
    assert model["max_num_batched_tokens"] >= 256


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_gpus_agree(gpus, checkpoints, name, count):
    folder, processor = checkpoints(name)
    talk = QUESTION, PICTURES[1:3]
    gpus.show(count, capability=80)
    options = {"max_model_len": 512, "max_num_seqs": 2, "max_num_batched_tokens": 24}
    [answer] = gpus.generate_probe.answers(
        folder, request_for(*talk, 3), device="cuda", tensor_parallel_size=count, **options
    )
    difference = differences(load_reference(folder), inputs_of(processor, *talk), answer)[0]
    print(f"mean difference {difference.mean():.5f}, largest {difference.max():.5f}")
    # A gated product is rounded to BF16 there.
    assert difference.mean() < 2 * MEAN_BOUND
