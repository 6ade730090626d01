"""--hf-overrides, and what a user is told about a model that cannot be run."""

import json
import shutil

import pytest
import torch
import transformers
from mock_hub import MockHub
from text_reference import assert_agrees, random_prompt, run

ROPE = {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}


def test_overrides_change_the_model_as_in_transformers(generate_probe, small_text_model):
    keys = {"rope_parameters": ROPE, "rms_norm_eps": 0.1}
    reference = transformers.AutoModelForCausalLM.from_pretrained(small_text_model, dtype=torch.float32, **keys)
    assert_agrees(reference, *run(generate_probe, small_text_model, random_prompt(60), hf_overrides=json.dumps(keys)))


def test_every_spelling_of_overrides_is_the_same(engine, small_text_model, tmp_path):
    """A name that no plugin has and a key that would be refused show that each override has arrived."""
    model = shutil.copytree(small_text_model, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"architectures": ["Mine"], "is_causal": False}))
    keys = {"architectures": config["architectures"], "is_causal": None, "rope_scaling": ROPE}
    (tmp_path / "job.yaml").write_text(
        f"hf-overrides:\n  architectures: [{config['architectures'][0]}]\n  is_causal: null\n"
        "  rope_scaling: {rope_type: linear, factor: 4.0, rope_theta: 500.0}\n"
    )
    (tmp_path / "json.yaml").write_text(f"hf_overrides: '{json.dumps(keys)}'\n")
    dotted = [f"--hf-overrides.rope_scaling.{key}={value}" for key, value in ROPE.items()]
    dotted += ["--hf-overrides.is_causal=true", "--hf-overrides.architectures", json.dumps(config["architectures"])]
    job = ("--prompt", "Once upon a time", "--max-tokens", 16)
    answers = {
        engine.generate(model, *job, *flags).out
        for flags in (
            ["--hf-overrides", json.dumps(keys)],
            dotted,
            ["--config", tmp_path / "job.yaml"],
            ["--config", tmp_path / "json.yaml"],
        )
    }
    assert len(answers) == 1 and answers != {engine.generate(small_text_model, *job).out}


def test_a_part_of_a_model_keeps_its_other_keys(engine, small_vision_model):
    plan = engine("plan", small_vision_model, "--hf-overrides", '{"text_config": {"max_position_embeddings": 333}}')
    assert "Context    333 tokens" in plan.out


@pytest.mark.parametrize(
    "keys",
    [
        {"rope_scaling": {"rope_type": "linear", "factor": 4.0}},
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0}},
        {"rope_theta": 50.0},
    ],
)
def test_the_base_and_the_scaling_of_rope_are_overridden_apart(generate_probe, small_text_model, tmp_path, keys):
    model = shutil.copytree(small_text_model, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config["rope_parameters"] = saved = {"rope_type": "default", "rope_theta": 500.0}
    (model / "config.json").write_text(json.dumps(config))
    whole = saved | (keys if "rope_theta" in keys else next(iter(keys.values())))
    reference = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32, rope_parameters=whole)
    assert_agrees(reference, *run(generate_probe, model, random_prompt(60), hf_overrides=json.dumps(keys)))


def test_a_key_of_the_decoder_reaches_its_part(engine, small_vision_model):
    keys = {"max_position_embeddings": 333}
    assert "Context    333 tokens" in engine("plan", small_vision_model, "--hf-overrides", json.dumps(keys)).out
    keys |= {"text_config": {"max_position_embeddings": 444}}
    assert "Context    444 tokens" in engine("plan", small_vision_model, "--hf-overrides", json.dumps(keys)).out


def test_a_wrong_override_is_blamed(engine, small_text_model):
    errors = engine("plan", small_text_model, "--hf-overrides", "hidden_size=wide", code=2).err
    assert 'hf-overrides: "hidden_size" must be a whole number' in errors


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ("NovelForCausalLM", "None has the family Novel."),
        ("LlamaForTokenClassification", "It is a Llama with a head for another task than LlamaForCausalLM"),
    ],
)
def test_an_unknown_architecture_is_explained(engine, tmp_path, architecture, message):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [architecture]}))
    errors = engine("plan", tmp_path, code=1).err
    assert message in errors and "engine plugins new" in errors and "Qwen2ForCausalLM" in errors


@pytest.mark.parametrize(
    ("file", "start", "message"),
    [
        ("model-Q4_K_M.gguf", b"GGUF\3\0\0\0", "GGUF holds weights for other engines"),
        ("sha256-0123", b"GGUF\3\0\0\0", "--quantization int8 or int4"),
        ("ggml-base.bin", b"lmgg", "GGML is the format"),
        ("consolidated.00.pth", b"PK\3\4", "pickles can run any code"),
    ],
)
def test_another_format_is_named_as_a_file_and_in_a_folder(engine, tmp_path, file, start, message):
    (tmp_path / file).write_bytes(start)
    for model in (tmp_path / file, tmp_path):
        errors = engine("plan", model, code=1).err
        assert file in errors and message in errors


def test_a_gguf_repository_is_refused_before_any_download(engine, small_text_model, tmp_path):
    (folder := tmp_path / "repository").mkdir()
    shutil.copy(small_text_model / "config.json", folder)
    (folder / "model.gguf").write_bytes(b"GGUF")
    with MockHub(folder, name="acme/model-GGUF") as hub:
        for name in (hub.name, f"{hub.name}:Q4_K_M"):
            assert (
                "GGUF holds weights for other engines"
                in engine("plan", name, code=1, env=hub.environment(tmp_path)).err
            )
        assert hub.downloaded() == []


def test_pickles_are_refused_with_a_way_out(engine, small_text_model, tmp_path):
    model = shutil.copytree(small_text_model, tmp_path / "model")
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    errors = engine.generate(model, "--prompt=a", code=1).err
    assert "has only pytorch_model.bin, a pickle" in errors and "save_pretrained" in errors

    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(small_text_model)}))
    (adapter / "adapter_model.bin").write_bytes(b"PK\3\4")
    assert "has only adapter_model.bin, a pickle" in engine("plan", adapter, code=1).err
