"""The public recordings, text and photo that every engine gets."""

import functools
import os
import tempfile
from pathlib import Path
from typing import Any

import sounds
from installing import checkpoint
from work import Chat, Crowd, Speech

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("PLIMSOLL_TEST_DATA", ROOT.parent / "shared" / "data"))
PHOTO = DATA / "images" / "photos" / "chelsea.png"

_scratch = tempfile.TemporaryDirectory(prefix="plimsoll-bench-")


@functools.cache
def recordings(work: Speech) -> dict[Path, str]:
    """The true text of each."""
    folder = DATA / "speech"
    if work.recordings == "jfk":
        return {folder / "jfk.flac": (folder / "jfk.txt").read_text()}
    if work.recordings == "clips":
        rows = (line.split("\t") for line in (folder / "transcripts.tsv").read_text().splitlines())
        return {folder / path: text for path, text in rows}
    parts = [folder / "long/librispeech-237-joined.wav", folder / "long/lj-babylon.flac"] * work.copies
    joined = sounds.write(Path(_scratch.name, f"long-{work.copies}.wav"), *map(sounds.read, parts))
    return {joined: " ".join(part.with_suffix(".txt").read_text() for part in parts)}


@functools.cache
def wikitext() -> Path:
    """Its start, which is all that is used."""
    path = Path(_scratch.name, "wikitext.txt")
    path.write_text((DATA / "text" / "wikitext-2-test.txt").read_text()[:100_000])
    return path


@functools.cache
def _tokenizer(model: str) -> Any:
    import tokenizers

    return tokenizers.Tokenizer.from_file(str(checkpoint(model) / "tokenizer.json"))


def tokenize(model: str, text: str) -> list[int]:
    return _tokenizer(model).encode(text, add_special_tokens=False).ids


def passages(model: str, count: int, length: int) -> list[list[int]]:
    """Successive pieces of WikiText-2, so that no cache of prefixes can help."""
    tokens = tokenize(model, wikitext().read_text())
    return [tokens[index * length : (index + 1) * length] for index in range(count)]


def crowd_prompts(work: Crowd) -> tuple[list[int], list[list[int]]]:
    """One to warm up with, and one for each client."""
    warm_up, *prompts = passages(work.model, work.clients + 1, work.prompt_tokens)
    return warm_up, prompts


def chat_prompts(work: Chat) -> tuple[str, str]:
    if work.task == "free text":
        return "Write a short story about a lighthouse keeper.", "Explain how vaccines work."
    given = (DATA / "speech" / "long" / "lj-babylon.txt").read_text().strip()
    return (
        f"Correct any spelling mistakes in this text, and write all of it out again.\n\n{given}",
        f'Rewrite this text with "Nineveh" in place of "Babylon". Change nothing else.\n\n{given}',
    )
