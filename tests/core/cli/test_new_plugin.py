"""`engine plugins new`, and the project that it writes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from plugin_checks import check, make_reference, read_report, script


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_commands_of_its_readme_build_and_check_it_with_the_installed_package_alone(installed, unsanitized):
    path = os.pathsep.join([str(installed / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(command, folder):
        environment = os.environ | {"PATH": path, "CXXFLAGS": "-Wall -Wextra -Werror -Wno-missing-field-initializers"}
        done = subprocess.run(command.split(), cwd=folder, env=environment, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("engine plugins new my-new_model", ".")
    commands = re.findall(r"^    (\S.*)", Path("my-new_model/README.md").read_text(), re.MULTILINE)
    *_, report, answer = [run(command, "my-new_model") for command in commands]
    assert "build/my-new_model.so runs tiny as MyNewModelForCausalLM" in report
    assert read_report(report).results == ["pass"] * 4
    assert answer.strip()


def test_its_script_makes_a_checkpoint_of_any_model_type(engine, unsanitized):
    script("make_checkpoint.py")["make_checkpoint"](Path("tiny"), "mistral", {"sliding_window": 16})
    reference = make_reference(Path("tiny"), Path("reference.safetensors"))
    assert check(engine, "tiny", "--reference", reference).results == ["pass"] * 4


def test_it_names_what_it_writes_and_leaves_no_trace_of_the_example(engine):
    written = engine("plugins", "new", "Mine").out.split()
    assert sorted(written) == sorted(map(str, Path("Mine").iterdir()))
    assert "Mine/Mine.cpp" in written
    assert not any("starter" in Path(file).read_text().lower() for file in written)


def test_it_never_overwrites(engine):
    Path("folder").mkdir()
    Path("file").write_text("mine")
    Path("link").symlink_to("nowhere")
    for name in ("folder", "file", "link"):
        assert f"{name} exists already" in engine("plugins", "new", name, code=2).err
    assert sorted(map(str, Path().rglob("*"))) == ["file", "folder", "link"]
    assert Path("file").read_text() == "mine"


@pytest.mark.parametrize("name", ["", "../up", "a/b", "a b", "2nd", "_a", 'a"b', "${a}", "a;b", "é", "a" * 65])
def test_a_bad_name_writes_nothing(engine, name):
    assert "cannot name a plugin" in engine("plugins", "new", name, code=2).err
    assert not any(Path().iterdir())
