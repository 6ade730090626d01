import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import llama_cpp_files
import pytest
from downloads import downloading
from engine_process import Engine
from generation import Generator
from gpus import Gpus, install

ROOT = Path(__file__).resolve().parent.parent
SMALLER_MODELS = {"whisper_tiny", "smollm2", "smolvlm", "gpt2"}

# Most tests are of the CPU, on a machine with a GPU too. Those that want one give the engine another environment.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def build():
    """The build folder under test: PLIMSOLL_BUILD, or build/."""
    return Path(os.environ.get("PLIMSOLL_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def installed(build, tmp_path_factory):
    """The prefix of an installation of the build. It has been moved since, so nothing can rely on where it was put."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", build, "--prefix", folder / "first"], check=True, stdout=subprocess.DEVNULL)
    return (folder / "first").rename(folder / "prefix")


@pytest.fixture(scope="session")
def data():
    """The public test files, which are not part of the repository."""
    folder = Path(os.environ.get("PLIMSOLL_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the public test files are not in {folder}; PLIMSOLL_TEST_DATA names their folder")
    return folder


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from browser import launch

    if not shutil.which("chromedriver"):
        pytest.skip("chromedriver is not installed; scripts/install-packages test installs it")
    with launch(tmp_path_factory.mktemp("browser")) as running:
        yield running


def downloaded(name):
    import huggingface_hub

    with downloading(name):
        return Path(
            huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja"])
        )


@pytest.fixture(scope="session")
def whisper_tiny():
    return downloaded("openai/whisper-tiny")


@pytest.fixture(scope="session")
def whisper_base():
    return downloaded("openai/whisper-base")


@pytest.fixture(scope="session")
def whisper_small():
    return downloaded("openai/whisper-small")


@pytest.fixture(scope="session")
def smollm2():
    return downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def larger_smollm2():
    return downloaded("HuggingFaceTB/SmolLM2-360M-Instruct")


@pytest.fixture(scope="session")
def granite():
    return downloaded("ibm-granite/granite-4.0-350m")


@pytest.fixture(scope="session")
def smolvlm():
    return downloaded("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture(scope="session")
def gpt2():
    return downloaded("openai-community/gpt2")


@pytest.fixture(scope="session")
def llama_cpp_models():
    """llama.cpp's models folder. With this fixture, a test may also call llama_cpp_files.tokenizer_folder."""
    with downloading(f"{llama_cpp_files.PACKAGE} {llama_cpp_files.VERSION}"):
        return llama_cpp_files.models()


@pytest.fixture(scope="session")
def engine(build):
    return Engine(build)


@pytest.fixture(scope="session")
def generate_probe(build):
    return Generator(build)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """A random Whisper that runs in no time. What it writes is nonsense, but always the same nonsense."""
    import random_whisper

    # With tied weights, it would only ever repeat its last token.
    return random_whisper.make(tmp_path_factory.mktemp("small-model"), tie_word_embeddings=False)


@pytest.fixture(scope="session")
def small_embedder(tmp_path_factory):
    """A random BERT that gives normalised means, with the prompts "query" and "passage"."""
    import random_encoders

    folder = tmp_path_factory.mktemp("small-embedder")
    random_encoders.make(folder)
    (folder / "config_sentence_transformers.json").write_text('{"prompts": {"query": "w80 w81 ", "passage": "w82 "}}')
    return random_encoders.add_modules(folder, "mean")


@pytest.fixture(scope="session")
def small_reranker(tmp_path_factory):
    import random_encoders

    folder = tmp_path_factory.mktemp("small-reranker")
    random_encoders.make(folder, "BertForSequenceClassification", num_labels=1)
    return folder


@pytest.fixture(scope="session")
def small_text_model(tmp_path_factory):
    """A random Llama with a context of 2048 and a chat template. Its greedy answers never end by themselves."""
    import random_text_models

    return random_text_models.make(tmp_path_factory.mktemp("small-text-model"), "llama")


@pytest.fixture(scope="session")
def small_vision_model(tmp_path_factory):
    """Like small_text_model, but an Idefics3. An image is up to 2 x 2 + 1 tiles, each of 64 pixels and 16 tokens."""
    import random_vision_models

    return random_vision_models.make(tmp_path_factory.mktemp("small-vision-model"), "idefics3")


@pytest.fixture(scope="session")
def gpu_build(build, tmp_path_factory):
    return install(build, tmp_path_factory.mktemp("gpu-build"))


@pytest.fixture
def gpus(build, gpu_build, tmp_path, monkeypatch):
    return Gpus(build, gpu_build, tmp_path, monkeypatch)


@pytest.fixture
def unsanitized():
    if os.environ.get("PLIMSOLL_SANITIZED"):
        pytest.skip("a sanitizer takes memory of its own")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = set(item.fixturenames)
        # The smaller models also serve tests that read only their tokenizers.
        runs_weights = fixtures & {"engine", "generate_probe"} and fixtures & SMALLER_MODELS
        if runs_weights or "whisper_base" in fixtures:
            item.add_marker(pytest.mark.real_weights)
        # A parameter may name a fixture.
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        fixtures |= {value for value in parameters if isinstance(value, str)}
        if fixtures & {*SMALLER_MODELS, "whisper_base", "whisper_small", "llama_cpp_models"}:
            item.add_marker(pytest.mark.downloads)


@pytest.fixture
def no_driver():
    """An environment that hides no GPU, on a machine that has none."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    pytest.skip("this machine has an NVIDIA driver")
