"""Times converted models beside their half-precision originals, all compiled. Needs transformers.

The weights are random, which needs no network and takes as long as trained ones do.
"""

import argparse
import copy
from collections.abc import Callable
from typing import Any

import opforge.nn
import torch
import transformers
from opforge._timing import time_rivals


def resnet() -> tuple[dict[str, Any], Callable[[], dict[str, Any]]]:
    """ResNet-50 on 64 images, in float16 and channels-last."""

    def make() -> dict[str, Any]:
        return {"pixel_values": torch.randn(64, 224, 224, 3, dtype=torch.float16, device="cuda").movedim(-1, 1)}

    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    model = model.to("cuda", torch.float16, memory_format=torch.channels_last).eval()
    with torch.no_grad():  # gives the batch norms statistics that keep the values finite
        for _ in range(40):
            model.train()(**make())
    model.eval()
    return {
        "original": model,
        "int8": opforge.nn.convert(copy.deepcopy(model), calibration=[make()], skip=["classifier"]),
    }, make


def llama() -> tuple[dict[str, Any], Callable[[], dict[str, Any]]]:
    """Two layers of Llama 3 8B's size on two prompts of 2048 tokens, in bfloat16."""

    def make() -> dict[str, Any]:
        return {"inputs_embeds": torch.randn(2, 2048, 4096, dtype=torch.bfloat16, device="cuda")}

    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
    with torch.device("cuda"):
        config = transformers.LlamaConfig(num_hidden_layers=2, vocab_size=8, use_cache=False, **sizes)
        model = transformers.LlamaModel(config).to(torch.bfloat16).eval()
    converted = {
        name: opforge.nn.convert(copy.deepcopy(model), dtype)
        for name, dtype in (("int8", torch.int8), ("fp8", torch.float8_e4m3fn))
    }
    return {"original": model, **converted}, make


def main() -> None:
    cases = {case.__name__: case for case in (resnet, llama)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for case in (cases[name] for name in parser.parse_args().only):
        models, make = case()
        with torch.no_grad():
            times = time_rivals(
                {name: torch.compile(model, dynamic=False) for name, model in models.items()}, [make(), make()]
            )
        print(case.__doc__)
        for name, microseconds in times.items():
            print(f"  {name:10} {microseconds:8.0f} us  {times['original'] / microseconds:5.2f}", flush=True)


if __name__ == "__main__":
    main()
