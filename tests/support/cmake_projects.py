"""Configures and builds CMake projects, as a user of the package does."""

import re
import subprocess
from pathlib import Path


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def configure(source: Path, build: Path, generator: str = "Ninja", **variables: object) -> None:
    definitions = [f"-D{name}={value}" for name, value in variables.items()]
    output_of("cmake", "-S", source, "-B", build, "-G", generator, *definitions)


def cache_of(build: Path) -> dict[str, str]:
    return dict(re.findall(r"^(\w+):\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.MULTILINE))
