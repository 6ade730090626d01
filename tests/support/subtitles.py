"""Reads SRT and WebVTT."""

import re
import unicodedata
from typing import NamedTuple


class Cue(NamedTuple):
    start_ms: int
    end_ms: int
    text: str


def read(document: str) -> list[Cue]:
    def milliseconds(time: str) -> int:
        hours, minutes, seconds, rest = map(int, re.split("[:.,]", time))
        return ((hours * 60 + minutes) * 60 + seconds) * 1000 + rest

    found = re.findall(r"^(\S+) --> (\S+)\n((?:.+\n)+)", document, re.MULTILINE)
    return [Cue(milliseconds(start), milliseconds(end), text[:-1]) for start, end, text in found]


def columns(line: str) -> int:
    spacing = [one for one in line if unicodedata.category(one) not in ("Mn", "Mc", "Me", "Cf")]
    return sum(2 if unicodedata.east_asian_width(one) in "WF" else 1 for one in spacing)


def check(cues: list[Cue], width: int = 42, lines: int = 2, seconds: float = 7) -> None:
    assert cues
    for cue in cues:
        assert 0 < cue.end_ms - cue.start_ms <= seconds * 1000, cue
        assert cue.text.count("\n") < lines and max(map(columns, cue.text.split("\n"))) <= width, cue
