"""Prints how far the fine-tuning example's hidden states are from those of `transformers`.

Usage: compare_with_transformers.py MODEL TEXT_FILE HIDDEN_STATES_FILE
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer


def largest_difference(model: str, text: Path, states: Path) -> float:
    ours = load_file(states)
    lines = [line for line in text.read_text(encoding="utf-8").splitlines() if line.strip()]
    tokenizer = AutoTokenizer.from_pretrained(model)
    batch = tokenizer(lines[: len(ours["ids"])], padding=True, return_tensors="pt")
    if not torch.equal(batch["input_ids"], ours["ids"]):
        sys.exit(f"the token ids differ:\n{batch['input_ids']}\n{ours['ids']}")
    # The example's attention is not fused either.
    bert = AutoModel.from_pretrained(model, attn_implementation="eager")
    with torch.no_grad():
        theirs = bert(**batch).last_hidden_state
    return float((theirs - ours["hidden"]).abs().max())


if __name__ == "__main__":
    print(largest_difference(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
