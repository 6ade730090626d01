"""The sizes of published models that tests plan for and never download. A plan needs nothing else."""

import json
from pathlib import Path
from typing import Any

WHISPER_TURBO = "openai/whisper-large-v3-turbo"
LLAMA_8B = "meta-llama/Meta-Llama-3-8B"
GEMMA_12B = "google/gemma-3-12b-it"  # Its language model alone.
QWEN_30B_MOE = "Qwen/Qwen3-30B-A3B"
QWEN_32B_GPTQ = "Qwen/Qwen2.5-Coder-32B-Instruct-GPTQ-Int4"
QWEN_32B_AWQ = "Qwen/Qwen2.5-32B-Instruct-AWQ"


def decoder(architecture: str, width: int, hidden: int, layers: int, heads: int, **rest: Any) -> dict[str, Any]:
    return {
        "architectures": [architecture],
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "tie_word_embeddings": False,
    } | rest


def qwen_32b(method: str, **coding: Any) -> dict[str, Any]:
    shape = decoder("Qwen2ForCausalLM", 5120, 27_648, 64, 40, vocab_size=152_064, max_position_embeddings=32_768)
    return shape | {"quantization_config": {"quant_method": method, "bits": 4, "group_size": 128} | coding}


SHAPES = {
    "Qwen/Qwen3-0.6B": decoder("Qwen3ForCausalLM", 1024, 3072, 28, 16, head_dim=128, vocab_size=151_936)
    | {"max_position_embeddings": 40_960, "tie_word_embeddings": True},
    LLAMA_8B: decoder("LlamaForCausalLM", 4096, 14_336, 32, 32, vocab_size=128_256, max_position_embeddings=8192),
    GEMMA_12B: decoder("Gemma3ForCausalLM", 3840, 15_360, 48, 16, head_dim=256, vocab_size=262_208)
    | {"max_position_embeddings": 131_072, "sliding_window": 1024, "tie_word_embeddings": True},
    QWEN_30B_MOE: decoder("Qwen3MoeForCausalLM", 2048, 6144, 48, 32, head_dim=128, vocab_size=151_936)
    | {"max_position_embeddings": 40_960, "num_key_value_heads": 4, "num_experts": 128, "moe_intermediate_size": 768},
    QWEN_32B_GPTQ: qwen_32b("gptq", desc_act=False, sym=True),
    QWEN_32B_AWQ: qwen_32b("awq", version="gemm", zero_point=True),
    WHISPER_TURBO: {
        "architectures": ["WhisperForConditionalGeneration"],
        "d_model": 1280,
        "encoder_layers": 32,
        "decoder_layers": 4,
        "num_mel_bins": 128,
        "vocab_size": 51_866,
    }
    | {f"{side}_attention_heads": 20 for side in ("encoder", "decoder")}
    | {f"{side}_ffn_dim": 5120 for side in ("encoder", "decoder")},
}


def write(parent: Path, name: str, **changes: Any) -> Path:
    """Makes a folder that holds only the model's config.json."""
    folder = parent / name.replace("/", "--")
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SHAPES[name] | changes))
    return folder
