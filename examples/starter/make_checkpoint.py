"""Makes a tiny language model with random weights, to check a plugin on."""

import argparse
import json
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

TINY = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}


def randomise(model: Any) -> None:
    """transformers starts with tiny matrices, equal norms and no biases, under which many mistakes would not show."""
    torch.manual_seed(0)
    for tensor in model.parameters():
        scale = 0.2 if tensor.dim() == 1 else tensor.shape[-1] ** -0.5
        tensor.data += scale * torch.randn_like(tensor)


def byte_tokenizer() -> Any:
    steps = tokenizers.pre_tokenizers
    vocabulary = {letter: index for index, letter in enumerate(sorted(steps.ByteLevel.alphabet()))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = steps.ByteLevel(False), tokenizers.decoders.ByteLevel()
    return tokenizer


def make_checkpoint(folder: Path, model_type: str | None, keys: dict[str, Any]) -> None:
    # The plugin starts out with Llama's layers, under a name of its own.
    config = transformers.AutoConfig.for_model(model_type or "llama", **TINY | keys)
    model = transformers.AutoModelForCausalLM.from_config(config)
    randomise(model)
    model.half().save_pretrained(folder)  # As the engine holds it, so that both sides have the same weights.
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    if model_type is None:
        model.config.architectures = ["StarterForCausalLM"]
        model.config.save_pretrained(folder)


def key_and_value(text: str) -> tuple[str, Any]:
    key, value = text.split("=", 1)
    return key, json.loads(value)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument(
        "model_type", nargs="?", help="as in config.json; without it, the model that the plugin begins as"
    )
    parser.add_argument("keys", nargs="*", type=key_and_value, metavar="KEY=JSON", help="other keys of config.json")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists already")
    make_checkpoint(arguments.folder, arguments.model_type, dict(arguments.keys))
