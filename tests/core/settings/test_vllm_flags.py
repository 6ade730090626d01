"""Every flag in the source of vLLM's server is honoured, accepted with a reason, or refused with advice."""

import ast
import subprocess
import sys
import zipfile

import pytest
from downloads import downloading


def flags_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument":
            yield from (word.value for word in node.args if isinstance(word, ast.Constant) and word.value[0] == "-")
        if isinstance(node, ast.ClassDef) and node.name.endswith("FrontendArgs"):
            yield from (f"--{field.target.id}" for field in node.body if isinstance(field, ast.AnnAssign))


@pytest.mark.slow
def test_no_flag_of_vllm_is_unknown(engine, tmp_path):
    with downloading("vLLM's wheel"):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:"]
        subprocess.run([*download, "--dest", tmp_path, "vllm==0.36.0"], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = [name for name in wheel.namelist() if name.endswith(("engine/arg_utils.py", "/cli_args.py"))]
        flags = {flag for name in names for flag in flags_in(wheel.read(name))}
    assert len(flags) > 340
    assert [
        flag
        for flag in sorted(flags)
        if subprocess.run([engine.program, "help", flag], check=False, capture_output=True).returncode
    ] == []
