"""A pretrained ResNet-50 with int8 convolutions, beside its float original. Needs transformers and pillow.

python examples/resnet_int8.py [IMAGE...]    # with none, crops of scikit-image's sample photographs
"""

import argparse
import copy
import random
from typing import Any

import opforge.nn
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

PHOTOGRAPHS = ("astronaut", "camera", "chelsea", "clock", "coffee", "coins", "rocket", "brick")


def sample_crops(each: int, seed: int) -> list[Any]:
    from skimage import data

    rng = random.Random(seed)
    crops = []
    for photograph in (Image.fromarray(getattr(data, name)()).convert("RGB") for name in PHOTOGRAPHS):
        for _ in range(each):
            side = int(min(photograph.size) * rng.uniform(0.7, 1))
            left, top = (rng.randint(0, size - side) for size in photograph.size)
            crops.append(photograph.crop((left, top, left + side, top + side)))
    return crops


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", nargs="*", help="every third calibrates, and the others are compared")
    parser.add_argument("--model", default="microsoft/resnet-50", help="on the Hugging Face hub, or a folder")
    options = parser.parse_args()
    if len(options.images) == 1:
        parser.error("give at least two images")
    device = "cuda" if torch.cuda.is_available() else "cpu"

    images = [Image.open(path).convert("RGB") for path in options.images] or sample_crops(6, seed=0)
    pixels = AutoImageProcessor.from_pretrained(options.model)(images, return_tensors="pt").pixel_values.to(device)
    calibrates = torch.arange(len(images)) % 3 == 0
    original = AutoModelForImageClassification.from_pretrained(options.model).to(device).eval()
    converted = opforge.nn.convert(
        copy.deepcopy(original), calibration=pixels[calibrates].split(8), skip=["classifier"]
    )

    with torch.inference_mode():
        theirs, ours = (
            torch.cat([model(batch).logits for batch in pixels[~calibrates].split(8)])
            for model in (original, converted)
        )
    best = theirs.argmax(1, keepdim=True)
    print(f"{len(best)} images, on the {device}")
    print(f"the same first class:           {(ours.argmax(1, keepdim=True) == best).sum()}")
    print(f"that class in the first five:   {(ours.topk(5).indices == best).sum()}")
    ours, theirs = (logits - logits.mean(1, keepdim=True) for logits in (ours, theirs))
    print(f"mean correlation of the logits: {torch.cosine_similarity(ours, theirs).mean():.3f}")


if __name__ == "__main__":
    main()
