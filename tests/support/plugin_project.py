"""Builds a plugin as its author does, against an installation."""

import subprocess
from pathlib import Path


def build_project(source: Path, prefix: Path, folder: Path) -> Path:
    """Returns `folder`, which then holds the plugin."""
    configure = ["cmake", "-G", "Ninja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}"]
    subprocess.run([*map(str, configure), "--log-level=WARNING"], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", "1"], check=True)
    return folder
