"""Recordings for tests: made here, and read or written as 16 kHz mono floats."""

import struct
import subprocess
import wave
from pathlib import Path
from typing import Any

import numpy as np

RATE = 16_000
Samples = Any  # A one-dimensional array of floats.
# Of a WAV stream whose length is not known, as arecord writes it.
RECORDERS_HEADER = struct.pack(
    "<4sI8sI2H2I2H4sI", b"RIFF", 2**31 + 36, b"WAVEfmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16, b"data", 2**31
)


def read(path: Path) -> Samples:
    command = ["ffmpeg", "-v", "error", "-i", str(path), "-ac", "1", "-ar", str(RATE), "-f", "s16le", "-"]
    return np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, "<i2") / np.float32(32768)


def write(path: Path, *parts: Samples, channels: int = 1) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, RATE, 0, "NONE", ""))
        for part in parts:
            file.writeframes(np.clip(np.round(part * 32768), -32768, 32767).astype("<i2").tobytes())
    return path


def write_channels(path: Path, *channels: Samples) -> Path:
    """The shorter ones end in silence."""
    length = max(map(len, channels))
    frames = np.stack([np.pad(channel, (0, length - len(channel))) for channel in channels], axis=1)
    return write(path, frames, channels=len(channels))


def convert(source: Path, target: Path, *options: str) -> Path:
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", str(source), *options, str(target)], check=True)
    return target


def speak(text: str, folder: Path, words_a_minute: int = 140) -> Samples:
    path = folder / "spoken.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", str(words_a_minute), "-w", str(path), text], check=True)
    return read(path)


def silence(seconds: float) -> Samples:
    return np.zeros(int(seconds * RATE))


def noise(seconds: float, level: float, seed: int = 0) -> Samples:
    return level * np.random.default_rng(seed).standard_normal(int(seconds * RATE))


def music(seconds: float, seed: int = 0, note_seconds: float = 0.4) -> Samples:
    """A tune of plucked notes over changing chords, like that of a telephone queue."""
    random = np.random.default_rng(seed)
    time = np.arange(int(note_seconds * RATE)) / RATE

    def note(semitones: int, decay: float) -> Samples:
        hertz = 262 * 2 ** (semitones / 12)
        return sum(np.sin(2 * np.pi * hertz * k * time) / k**1.5 for k in range(1, 7)) * np.exp(-decay * time)

    notes = []
    for index in range(int(seconds / note_seconds)):
        root = (0, 7, 9, 5)[index // 4 % 4] - 12
        chord = sum(note(root + step, 2) for step in (0, 7, 12))
        notes.append(0.15 * note(random.choice([0, 2, 4, 7, 9, 12, 14]), 6) + 0.04 * chord)
    return np.concatenate(notes)
