"""Builds ops/mylib.op, calls its gemm inside a module, checks it and, on a GPU, times it beside PyTorch."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import opforge
import torch


class Int8Layer(torch.nn.Module):
    """An exact int8 linear layer with int32 results."""

    weight: torch.Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.randint(-128, 128, (outputs, inputs), dtype=torch.int8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = torch.ops.mylib.gemm(x, self.weight.T)
        return result


def microseconds(function: Callable[[], object], calls: int = 100) -> float:
    function()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e6


def main() -> None:
    start = time.perf_counter()
    opforge.load(Path(__file__).parent.parent / "ops" / "mylib.op")
    print(f"Loaded {torch.ops.mylib.gemm.default._schema} in {time.perf_counter() - start:.1f} s")

    on_gpu = torch.cuda.is_available()
    device, size = ("cuda", 4096) if on_gpu else ("cpu", 256)
    layer = Int8Layer(size, size).to(device)
    x = torch.randint(-128, 128, (size, size), dtype=torch.int8, device=device)
    if not torch.equal(layer(x).double(), x.double() @ layer.weight.T.double()):
        sys.exit("The result is wrong")
    print(f"int8 {size} x {size} x {size} on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}: exact")

    if on_gpu:
        ours, theirs = microseconds(lambda: layer(x)), microseconds(lambda: torch._int_mm(x, layer.weight.T))
        print(f"mylib.gemm {ours:.0f} us, torch._int_mm {theirs:.0f} us: {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
