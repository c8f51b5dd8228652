"""A pretrained language model with 8-bit linear layers, beside its float original. Needs transformers.

python examples/transformer_w8a8.py [--dtype float8_e4m3fn] [TEXT_FILE]    # by default, the Apache licence
"""

import argparse
import copy
from pathlib import Path

import opforge.nn
import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, default=Path(__file__).parent.parent / "LICENSE")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="on the Hugging Face hub, or a folder"
    )
    parser.add_argument("--dtype", choices=["int8", "float8_e4m3fn"], default="int8")
    parser.add_argument("--tokens", type=int, default=512)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    text = " ".join(options.text.read_text().split())
    tokens = (
        AutoTokenizer.from_pretrained(options.model)(text, return_tensors="pt")
        .input_ids[:, : options.tokens]
        .to(device)
    )
    original = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(device).eval()
    converted = opforge.nn.convert(copy.deepcopy(original), getattr(torch, options.dtype), skip=["lm_head"])

    with torch.inference_mode():
        theirs, ours = (model(tokens).logits[0, :-1] for model in (original, converted))
    print(f"{len(ours)} predictions, on the {device}")
    print(f"the same next token: {(ours.argmax(-1) == theirs.argmax(-1)).float().mean():.1%}")
    for name, logits in (("float32", theirs), (options.dtype, ours)):
        print(f"perplexity in {name}: {functional.cross_entropy(logits, tokens[0, 1:]).exp():.3f}")


if __name__ == "__main__":
    main()
