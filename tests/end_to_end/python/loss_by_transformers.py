"""Prints the loss that `transformers` gives the first tokens of a text.

Usage: loss_by_transformers.py MODEL TEXT_FILE LENGTH
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast


def loss(model: str, text: Path, length: int) -> float:
    # `AutoTokenizer` would leave out the step of tokenizer.json that splits off digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
    tokens = tokenizer(text.read_text(encoding="utf-8"), add_special_tokens=False)
    ids = torch.tensor([tokens["input_ids"][: length + 1]])
    decoder = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        return float(decoder(ids, labels=ids).loss)


if __name__ == "__main__":
    print(loss(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])))
