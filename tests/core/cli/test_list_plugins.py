"""`engine plugins list`."""

import re
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def built_in(build):
    return build / "lib" / "plimsoll" / "plugins"


def entries(output):
    found = re.findall(r"(.*)\n  architectures +(.*)\n  tasks +(.*)\n  worst case +(.*)\n", output)
    assert 4 * len(found) == len(output.splitlines())
    return {Path(file): fields for file, *fields in found}


def test_it_shows_every_plugin(engine, built_in):
    listed = entries(engine("plugins", "list").out)
    assert list(listed) == sorted(built_in.glob("*.so"))
    assert listed[built_in / "llama.so"] == ["LlamaForCausalLM", "generate", "the longest context"]
    assert listed[built_in / "bert.so"][1] == "embed, score"
    assert listed[built_in / "whisper.so"][1:] == [
        "transcription",
        "the longest context; a full window of audio",
    ]
    assert listed[built_in / "qwen2_vl.so"] == [
        "Qwen2VLForConditionalGeneration, Qwen2_5_VLForConditionalGeneration",
        "generate, with images",
        "the longest context; the image with the most patches",
    ]


@pytest.mark.parametrize(
    ("model", "plugin", "worst_case"),
    [
        ("small_text_model", "llama.so", "a context of 2048 tokens"),
        (
            "small_model",
            "whisper.so",
            "a context of 48 tokens; a window of 30 s at 16000 Hz, as 3000 frames of 80 bins",
        ),
        ("small_vision_model", "idefics3.so", "a context of 2048 tokens; an image of 5 x 64 patches"),
    ],
)
def test_a_model_gives_numbers(engine, built_in, request, model, plugin, worst_case):
    [(file, fields)] = entries(engine("plugins", "list", request.getfixturevalue(model)).out).items()
    assert file == built_in / plugin
    assert fields[2].startswith(worst_case)


def test_a_broken_file_is_reported_and_hides_no_other(engine, built_in, tmp_path):
    (tmp_path / "broken.so").write_text("no library")
    for name in ("first.so", "second.so"):
        shutil.copy(built_in / "gpt2.so", tmp_path / name)
    run = engine("plugins", "list", "--plugin-dir", tmp_path, code=1)
    assert f"{tmp_path}/broken.so cannot be loaded" in run.err
    assert f"first.so and {tmp_path}/second.so both claim GPT2LMHeadModel" in run.err
    listed = entries(run.out)
    assert list(listed) == [tmp_path / "first.so", tmp_path / "second.so", *sorted(built_in.glob("*.so"))]
    assert listed[built_in / "gpt2.so"][0] == f"GPT2LMHeadModel (taken by {tmp_path}/first.so)"
