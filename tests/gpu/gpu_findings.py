"""What one check came to."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpu_machine import Run


class Finding(NamedTuple):
    verdict: Literal["passed", "FAILED", "measured", "skipped"]
    subject: str
    detail: str


Findings = Iterator[Finding]


class Broke(Exception):
    """A program under test gave no result."""


def judged(is_good: bool, subject: str, detail: str) -> Finding:
    return Finding("passed" if is_good else "FAILED", subject, detail)


def unfinished(subject: str, run: Run) -> Finding:
    """For a run of a real-size model that gave no result. A small card is no fault of the engine's.

    A slow host cannot be told from a hang, so only a run that had no time at all is skipped for that."""
    if run == Run(None, "", ""):
        return Finding("skipped", subject, "out of time")
    if run.code == 3:
        return Finding("skipped", subject, "it does not fit this machine")
    return Finding("FAILED", subject, run.last_lines())
