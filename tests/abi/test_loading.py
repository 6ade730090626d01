"""What the engine makes of a library in a plugin folder."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("bare_plugin.c")
CALLED = "the bare plugin was called"


@pytest.fixture
def make_plugin(installed, tmp_path):
    def make(change="", *flags):
        command = ["cc", "-std=c99", "-pedantic-errors", "-shared", "-fPIC", f"-I{installed}/include", *flags]
        subprocess.run([*command, f"-DCHANGE={change}", SOURCE, "-o", tmp_path / "bare.so"], check=True)
        return tmp_path / "bare.so"

    return make


@pytest.fixture
def complaint(engine, small_text_model, tmp_path):
    return lambda: engine("plan", small_text_model, "--plugin-dir", tmp_path, code=1).err


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("plugin.abi_version = 0", r"was built for ABI 0\.0, and this engine has ABI 1\.\d"),
        ("plugin.abi_version = 2; plugin.size = 0", r"was built for ABI 2\.0, and this engine has ABI 1\.\d"),
        ("plugin.abi_revision = 99", r"was built for ABI 1\.99, and this engine has ABI 1\.\d"),
        ("return NULL", "has no table of functions"),
        ("plugin.size = 0", ".* did not set its size"),
        ("plugin.describe = NULL", ".* needs all of architectures and describe"),
        ("plugin.driver = &driver", ".* needs all of a driver's functions"),
    ],
)
def test_a_faulty_plugin_is_refused_by_name(make_plugin, complaint, change, reason):
    file = make_plugin(change)
    assert re.search(f"the plugin {re.escape(str(file))} {reason}", complaint())


def test_a_missing_symbol_is_named(make_plugin, complaint):
    file = make_plugin("", "-Dplimsoll_plugin_entry=another_entry")
    assert f"the plugin {file} does not export plimsoll_plugin_entry" in complaint()
    make_plugin("extern void forgotten(void); forgotten()")
    assert re.search(f"the plugin {re.escape(str(file))} cannot be loaded: .*forgotten", complaint())


def test_two_claims_name_both_files(make_plugin, complaint):
    file = make_plugin()
    assert CALLED in complaint()
    twin = shutil.copy(file, file.with_name("twin.so"))
    assert f"the plugins {file} and {twin} both claim LlamaForCausalLM" in complaint()


def test_nothing_is_read_beyond_the_size_of_a_struct(make_plugin, complaint):
    """That is how a plugin looks to an engine of a later revision."""
    make_plugin("plugin.size = offsetof(plimsoll_plugin, driver); plugin.driver = &driver")
    assert CALLED in complaint()
