"""How right an engine's output is, in the words of the report."""

import math
import re
from collections.abc import Sequence

import inputs

# Enough to tell a broken format from a sound one. All engines score the same tokens.
CHUNKS = 4
CHUNK_TOKENS = 512


def word_error_rate(truths: Sequence[str], transcripts: Sequence[str]) -> str:
    import jiwer
    from whisper_normalizer.english import EnglishTextNormalizer

    normalize = EnglishTextNormalizer()
    return f"WER {jiwer.wer([*map(normalize, truths)], [*map(normalize, transcripts)]):.2%}"


def chunks(model: str) -> list[list[int]]:
    return inputs.passages(model, CHUNKS, CHUNK_TOKENS)


def perplexity(logprobs: Sequence[Sequence[float]]) -> str:
    """From the logprob of each token of each chunk. It scores those that llama-perplexity does: after the middle."""
    scored = [logprob for chunk in logprobs for logprob in chunk[CHUNK_TOKENS // 2 + 1 : CHUNK_TOKENS]]
    return spell_perplexity(math.exp(-sum(scored) / len(scored)))


def spell_perplexity(value: float) -> str:
    return f"perplexity {value:.2f}"


def copied_share(prompts: Sequence[str], answers: Sequence[str]) -> str:
    """Of the answers' runs of four words, those that are in their prompts. Lookup gains little without them."""

    def runs(text: str) -> list[tuple[str, ...]]:
        words = text.split()
        return [tuple(words[first : first + 4]) for first in range(len(words) - 3)]

    found = [run in runs(prompt) for prompt, answer in zip(prompts, answers, strict=True) for run in runs(answer)]
    return f"{sum(found) / max(len(found), 1):.0%} copied"


def names_the_cat(answer: str) -> str:
    return "names the cat" if re.search(r"\b(cat|kitten)\b", answer, re.IGNORECASE) else "misses the cat"
