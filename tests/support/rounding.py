"""llama.cpp's ways of rounding, on rows of 32 numbers."""

from typing import Any


def round_as_q8_0(blocks: Any) -> Any:
    scales = blocks.abs().amax(1, keepdim=True) / 127
    return (blocks / scales).round() * scales


def round_as_q4_0(blocks: Any) -> Any:
    scales = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8
    return (blocks / scales).round().clamp(-8, 7) * scales
