"""`engine run`, `pull`, `list` and `completions`."""

import json
import os
import shutil
import subprocess

import pytest
import sounds
from mock_hub import MockHub
from PIL import Image

GREEDY = ["--max-tokens", 8, "--temperature", 0]


def test_run_answers_about_text_files_as_about_a_pipe(engine, small_text_model, tmp_path):
    (tmp_path / "notes.md").write_text("\ufeffsome notes\r\n")
    piped = engine.answer(small_text_model, "--prompt", "Sum up", *GREEDY, stdin=b"some notes\n")
    run = engine("run", small_text_model, "Sum", "up", tmp_path / "notes.md", *GREEDY, "--output-format", "json")
    assert json.loads(run.out) == piped != engine.answer(small_text_model, "--prompt", "Sum up", *GREEDY)


def test_run_knows_each_task_from_the_model(engine, small_model, small_vision_model, small_embedder, tmp_path):
    recording = sounds.write(tmp_path / "a.wav", sounds.music(3, 1))
    as_json = ["--output-format", "json", "--no-temperature-fallback"]
    assert (
        engine("run", small_model, recording, *as_json).out == engine.transcribe(small_model, recording, *as_json).out
    )
    Image.new("RGB", (40, 30), "red").save(picture := tmp_path / "a.png")
    asked = engine.generate(small_vision_model, "--prompt", "Who?", "--image", picture, *GREEDY)
    assert engine("run", small_vision_model, "Who?", picture, *GREEDY).out == asked.out
    embedded = engine("--task", "embed", "--model", small_embedder, "--prompt", "w1 w2")
    assert engine("run", small_embedder, "w1 w2").out == embedded.out


@pytest.mark.parametrize("name", ["small_text_model", "small_vision_model", "small_embedder"])
def test_what_was_pulled_runs_with_nothing_more(engine, request, tmp_path, name):
    with MockHub(request.getfixturevalue(name)) as hub:
        env = hub.environment(tmp_path)
        assert "acme/model is ready" in engine("pull", hub.name, env=env).err
        pulled = hub.downloaded()
        assert engine("run", hub.name, "w1", *([] if "embedder" in name else GREEDY), env=env).out
        assert hub.downloaded() == pulled


def test_pull_fetches_a_draft_model(engine, small_text_model, tmp_path):
    with MockHub(small_text_model) as hub:
        env = hub.environment(tmp_path)
        flags = [small_text_model, "--spec-model", hub.name, "--spec-tokens", 2]
        engine("pull", *flags, env=env)
        pulled = hub.downloaded()
        assert "model.safetensors" in pulled and "tokenizer.json" in pulled
        assert engine("run", *flags, "w1", *GREEDY, env=env).out
        assert hub.downloaded() == pulled


def test_list_tells_sizes_and_what_fits(engine, small_text_model, tmp_path):
    with MockHub(small_text_model) as hub:
        env = hub.environment(tmp_path)
        assert "there is no model in" in engine("list", env=env).err
        engine("plan", hub.name, env=env)
        assert "incomplete; engine pull mends it" in engine("list", env=env).out
        assert "acme/absent" in engine("pull", "acme/absent", hub.name, env=env, code=1).err
        (tmp_path / "hub/models--acme--other/snapshots").mkdir(parents=True)
        (tmp_path / "hub/models--$(date)--x/snapshots").mkdir(parents=True)
        asked = len(hub.requests)
        model, other = json.loads(engine("list", "--json", env=env).out)
        assert (model["model"], model["task"], model["fits"]) == ("acme/model", "generate", True)
        assert 0 < model["bytes"] - (small_text_model / "model.safetensors").stat().st_size < 2**20
        assert not other["fits"] and "acme/other" in other["error"]
        assert engine("list", "--host-memory", "9MiB", env=env).out.splitlines()[1].endswith("  no")
        assert engine("list", "--quiet", env=env).out == "acme/model\nacme/other\n"
        assert len(hub.requests) == asked


@pytest.mark.parametrize("shell", ["bash", "fish"])
def test_a_shell_completes_verbs_flags_and_models(build, tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"there is no {shell}")
    (tmp_path / "models--acme--model/snapshots").mkdir(parents=True)
    env = os.environ | {"PATH": f"{build / 'bin'}:{os.environ['PATH']}", "HF_HUB_CACHE": str(tmp_path)}

    def offers(line):
        script = {
            "bash": f"source <(engine completions bash); COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); "
            '_engine; echo "${COMPREPLY[@]}"',
            "fish": f"engine completions fish | source; complete -C '{line}'",
        }[shell]
        return subprocess.check_output([shell, "-c", script], env=env, cwd=tmp_path, text=True).split()

    assert offers("engine se") == ["serve"]
    assert offers("engine serve --host-m") == ["--host-memory"]
    assert offers("engine run acme/") == ["acme/model"]
    assert offers("engine --task gen") == ["generate"]
