"""Requests whose scores can be compared between a GPU and the CPU, and how far those may differ."""

from typing import Any

import numpy as np
from generation import Answer, Request, Score

# A GPU rounds the inputs of each matmul to 16 bits, which is 2^-11 of each. A dozen matmuls, with sharp attention
# between them, make that some ten times as much, of logits that reach 8. Two logits of a row differ by about 2.
LOGPROB_BOUND = 0.04
# BF16 keeps three bits fewer.
BF16_BOUND = 8 * LOGPROB_BOUND
# Of a layer's nine roundings, that of a gated product is to BF16 in any model, and errors add as their squares. The
# shortest runs are held to the first bound all the same.
GATED_BOUND = LOGPROB_BOUND * ((8 + 8**2) / 9) ** 0.5

SMALL = {"max_model_len": 256, "max_num_seqs": 4, "max_num_batched_tokens": 24}


def steered(token: int) -> dict[str, Any]:
    """Scores are from before the bias, so both devices take one path, whatever is a near tie."""
    return {"temperature": 0, "logit_bias": {token: 100}, "logprobs": 20, "prompt_logprobs": 20}


def text_requests(longest: int = 37) -> list[Request]:
    """Together they decode 3, 2 and 1 rows at a time, and the first prompt crosses a step and a page."""
    prompts = [np.random.default_rng(length).integers(0, 256, length).tolist() for length in (longest, 1, 6)]
    return [Request(prompt, max_tokens=3 + 2 * i, **steered(70 + i)) for i, prompt in enumerate(prompts)]


def rows_of(answers: list[Answer]) -> list[list[Score]]:
    lists = ([answer.prompt_logprobs, *(choice.logprobs for choice in answer.choices)] for answer in answers)
    return [row for each in lists for rows in each for row in rows]


def largest_difference(answers: list[Answer], expected: list[Answer]) -> float:
    differences = []
    for row, theirs in zip(rows_of(answers), rows_of(expected), strict=True):
        assert row[0].token == theirs[0].token
        known = {score.token: score.logprob for score in theirs}
        differences += [score.logprob - known[score.token] for score in row if score.token in known]
        differences += [ours.logprob - score.logprob for ours, score in zip(row, theirs, strict=True)]
    assert len(differences) > 400
    return float(np.abs(differences).max())
