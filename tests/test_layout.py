"""The shape of the tree: includes go one way, and only plugins know an architecture."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def sources(folder):
    paths = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".cpp", ".cu", ".hpp", ".h")]
    assert paths
    return paths


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("core", ("core/", "kernels/", "preprocess/")),
        ("core/sdk", ()),
        ("core/schedule", ("core/schedule/", "core/support/")),
        ("kernels", ("kernels/",)),
        ("preprocess", ("preprocess/",)),
        ("plugins", ("plimsoll/sdk/",)),
    ],
)
def test_includes_go_one_way(folder, allowed):
    for path in sources(folder):
        for include in re.findall(
            r'#include ["<]((?:core|kernels|plimsoll|plugins|preprocess|tests|\.\.)/.*)[">]', path.read_text()
        ):
            assert include.startswith(allowed), f"{path} includes {include}"


def test_only_its_own_folder_names_an_architecture():
    names = re.compile("|".join(path.name for path in (ROOT / "plugins").iterdir()), re.IGNORECASE)
    shared = [*sources("core"), *sources("kernels"), ROOT / "CMakeLists.txt", *(ROOT / "cmake").rglob("*.*")]
    # The values of --reasoning-parser are vLLM's, and one is spelt like an architecture. It selects no model.
    parser_names = re.compile(r"kReasoningParserNames = .*")
    texts = {path: parser_names.sub("", path.read_text()) for path in shared}
    assert [path.name for path, text in texts.items() if names.search(text)] == ["default_models.hpp"]


def test_only_the_cuda_module_includes_cuda():
    header = re.compile(r'#include (<(cuda|cublas|cudnn|nccl|mma)[\w]*\.h>|"kernels/cuda/(?!loader/|sizing/))')
    plain = [ROOT / "kernels/cuda/loader", ROOT / "kernels/cuda/sizing"]
    for folder in ("core", "kernels", "plugins", "preprocess"):
        for path in sources(folder):
            in_module = path.is_relative_to(ROOT / "kernels/cuda") and path.parent not in plain
            assert in_module or not header.search(path.read_text()), path


def test_kernels_start_through_one_helper():
    launches = re.compile(r"<<<|cudaLaunchKernel")
    assert [path.name for path in sources("kernels") if launches.search(path.read_text())] == ["launch.hpp"]
