"""Packs all that scripts/gpu-check needs, but for the system's C and C++ libraries and NVIDIA's."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import families
import pictures
import quantized_checkpoints
import random_mixtures
import random_text_models
import random_vision_models
import random_whisper
import sounds
import transformers
from quantized_checkpoints import AWQ, GPTQ

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 60 << 20
PROGRAMS = ["engine", "test_cuda", "generate_probe", "model_probe"]
SUPPORT = ["engine_process.py", "generation.py", "published_shapes.py"]
LEFT_TO_THE_MACHINE = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cudart|cublas\w*|cudnn\w*|nccl|nv\w+)\.so")


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def add_binaries(build: Path, module: Path, folder: Path) -> None:
    binaries = {f"bin/{name}": build / "bin" / name for name in PROGRAMS}
    binaries |= {f"lib/plimsoll/plugins/{path.name}": path for path in build.glob("lib/plimsoll/plugins/*.so")}
    binaries |= {"lib/plimsoll/cuda.so": module, "lib/plimsoll/ffmpeg.so": build / "lib" / "stand_in_decoder.so"}
    needed = subprocess.check_output(["ldd", *binaries.values()], text=True)
    for name, path in re.findall(r"(\S+) => (/.*) \(0x", needed):
        if not LEFT_TO_THE_MACHINE.match(name):
            binaries[f"lib/{name}"] = Path(path)
    for name, source in binaries.items():
        copy(source, folder / name)
    if (folder / "lib" / "libcuda.so.1").exists():
        (folder / "lib" / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")  # The simulator is NVML too.


def add_models(folder: Path) -> None:
    """Making them takes transformers, which the other machine may lack."""
    transformers.logging.disable_progress_bar()
    random_text_models.make(folder / "llama", "llama")
    random_text_models.make(folder / "qwen3-bf16", "qwen3", "bfloat16")
    families.make(folder / "qwen3-moe", random_mixtures.FAMILIES["qwen3_moe"])
    random_vision_models.make(folder / "idefics3", "idefics3")
    random_vision_models.make(folder / "qwen2.5-vl", "qwen2_5_vl")
    source = random_text_models.make(folder / "qwen2", "qwen2", "float16", intermediate_size=128)
    quantized_checkpoints.convert(source, folder / "gptq", GPTQ | {"desc_act": True})
    quantized_checkpoints.convert(source, folder / "awq", AWQ)
    heads = {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
    shape = {"d_model": 32, "encoder_layers": 1, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "num_mel_bins": 16}
    lengths = {"max_source_positions": 100, "max_target_positions": 16}
    config: dict[str, Any] = heads | shape | lengths
    random_whisper.make(folder / "whisper", tie_word_embeddings=False, **config)
    (folder / "picture.png").write_bytes(pictures.saved(pictures.noise(140, 56)))
    sounds.write(folder / "clip.wav", sounds.music(0.8))


def add_scripts(folder: Path) -> None:
    paths = [ROOT / "scripts" / "gpu-check", *(ROOT / "tests" / "support" / name for name in SUPPORT)]
    for path in paths + list((ROOT / "tests" / "gpu").glob("*.py")):
        copy(path, folder / path.relative_to(ROOT))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--simulated", action="store_true")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    module = (build / "simulated" if arguments.simulated else build) / "lib" / "plimsoll" / "cuda.so"
    if not module.exists():
        print(f"gpu-check: {module} is not built; it takes the CUDA Toolkit, cuDNN and NCCL", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as work, tarfile.open(arguments.archive, "w:gz", compresslevel=3) as archive:
        folder = Path(work) / "gpu-check"
        add_binaries(build, module, folder)
        add_models(folder / "models")
        add_scripts(folder)
        archive.add(folder, folder.name)
    size = arguments.archive.stat().st_size
    if size > MOST_BYTES:
        print(f"gpu-check: the bundle has {size >> 20} MiB, which is over {MOST_BYTES >> 20}", file=sys.stderr)
        return 2
    cache = (build / "CMakeCache.txt").read_text()
    built_for = "simulated GPUs" if arguments.simulated else re.findall(r"CMAKE_CUDA_ARCHITECTURES:\w+=(.*)", cache)[0]
    print(f"{arguments.archive}: {size / (1 << 20):.1f} MiB, built for {built_for}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
