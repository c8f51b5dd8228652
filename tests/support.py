"""What the tests of built operators share."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from opforge._generator import Description
from opforge._loader import load_description
from opforge._reference.description import read_definitions
from opforge._reference.inputs import random_tensor
from opforge._verify import check_call
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

ROOT = Path(__file__).parent.parent
DESCRIPTIONS = {
    path.stem: Description.from_file(path)
    for folder in (ROOT / "ops", ROOT / "tests" / "ops" / "descriptions")
    for path in sorted(folder.glob("*.op"))
}
DEFINITIONS = {name: read_definitions(each.text, each.label) for name, each in DESCRIPTIONS.items()}
BINDINGS = ("stable", "libtorch")


class Libraries:
    """The ops of every test description, under one binding and on one device."""

    def __init__(self, binding, device):
        self.binding = binding
        self.device = device
        self.libraries = {}

    def __getattr__(self, library):
        if library not in self.libraries:
            self.libraries[library] = load_description(DESCRIPTIONS[library], self.binding)
        return self.libraries[library]

    def random(self, dtype, *shape):
        return random_tensor(shape, dtype, self.device)

    def whole(self, dtype, *shape):
        """Small whole numbers, whose sums are exact in any order and any precision."""
        return torch.randint(-2 if dtype.is_signed else 0, 3, shape, device=self.device).to(dtype)

    def tensor(self, values, dtype=torch.float32):
        return torch.tensor(values, dtype=dtype, device=self.device)

    def check(self, qualified, /, *positional, **named):
        library, op = qualified.split(".")
        fault = check_call(getattr(self, library), DEFINITIONS[library], op, *positional, **named)
        assert fault is None, fault
        if self.device == "cuda":
            check_replay(getattr(getattr(self, library), op), *positional, **named)


def check_replay(op, /, *positional, **named):
    """A third call repeats the second's launches. What the earlier ones were given and gave is spoilt by then."""

    def elsewhere(tensor):
        return tensor.new_empty(0).set_(
            tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    spoilt, outcomes = [], []
    for _ in range(3):
        copies = tree_map_only(torch.Tensor, elsewhere, (positional, named))
        results = op(*copies[0], **copies[1])
        memory = [each.untyped_storage() for each in tree_leaves((copies, results)) if isinstance(each, torch.Tensor)]
        outcomes.append(torch.cat([_as_bytes(storage) for storage in memory]))
        spoilt += [_as_bytes(storage).fill_(0x55) for storage in memory]
    assert torch.equal(outcomes[0], outcomes[2]), "a replayed call differs from a planned one"


def _as_bytes(storage):
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def channels_last(tensor):
    """With the channels innermost."""
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def three_passes(ops, x, w, grad, **settings):
    """A convolution, and its gradients for the input and the weight."""
    return [
        ops.conv2d(x, w, **settings),
        ops.conv2d_input(x.shape, w, grad, **settings),
        ops.conv2d_weight(x, w.shape, grad, **settings),
    ]


def exact_passes(x, w, grad, **settings):
    """The same three from PyTorch, in float64 on the CPU."""
    wide = [each.cpu().double().requires_grad_() for each in (x, w)]
    y = functional.conv2d(*wide, **settings)
    return [y.detach(), *torch.autograd.grad(y, wide, grad.cpu().double())]


def refused(message):
    return pytest.raises(RuntimeError, match=re.escape(message))


def is_narrow_operand(definition, tensor):
    return bool(definition.product_operand) and tensor.element_size() == 1


def differentiable(definition, arguments):
    """Asks for the gradient of each float tensor that has one: not of an fp8 operand, nor of a gathered table."""

    def mark(name, tensor):
        lacks_one = is_narrow_operand(definition, tensor) or name in definition.indices.values()
        wanted = tensor.is_floating_point() and not lacks_one
        return tensor.detach().requires_grad_(wanted)

    return {
        name: tree_map_only(torch.Tensor, functools.partial(mark, name), value) for name, value in arguments.items()
    }


def choices_of(op):
    body = DESCRIPTIONS["functions"].text.decode().split(f"def {op}(")[1].split("def ")[0]
    return range(len(re.findall(r"which == \d+", body)) + 1)


def kernels_run_by(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        function()
        torch.cuda.synchronize()
    return [event.name for event in profile.events() if "opforge::" in event.name]


def pip_install(source, target):
    command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*command, "--target", target, source], check=True, cwd=target.parent)


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def run_without_torch(*arguments, **environment):
    """The opforge command, where PyTorch cannot be imported."""
    code = "import sys; sys.modules['torch'] = None; from opforge._cli import main; sys.exit(main(sys.argv[1:]))"
    return run_python(code, *arguments, **environment)


def run_python(code, *arguments, prefix=(), **environment):
    done = subprocess.run(
        [*prefix, sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done
