"""Runs `engine plugins check`, on references from the script that plugin authors get."""

import re
import runpy
from pathlib import Path
from typing import Any, NamedTuple

from engine_process import Engine

STARTER = Path(__file__).resolve().parents[2] / "examples" / "starter"
CHECKS = ["weights", "reference", "batching", "memory"]


class Report(NamedTuple):
    results: list[str]  # In the order of CHECKS.
    reasons: dict[str, str]


def read_report(output: str) -> Report:
    verdicts = re.findall(r"^(pass|FAIL|skip)  (\w+) +(.*(?:\n .*)*)", output, re.MULTILINE)
    assert [name for _, name, _ in verdicts] == CHECKS, output
    return Report([result for result, _, _ in verdicts], {name: reason for _, name, reason in verdicts})


def check(engine: Engine, *arguments: object, code: int = 0) -> Report:
    run = engine("plugins", "check", *arguments, "--threads=1", code=code)
    print(run.out)
    return read_report(run.out)


def script(name: str) -> dict[str, Any]:
    """Its functions, in this process, which has paid for importing transformers already."""
    return runpy.run_path(str(STARTER / name))


def make_reference(model: Path, file: Path) -> Path:
    script("make_reference.py")["make_reference"](str(model), file)
    return file
