"""opforge bench: each op beside its own body in eager PyTorch and under torch.compile."""

import functools
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from . import _generator
from ._errors import OpforgeError, first_line
from ._loader import load_description
from ._reference.description import Definition, match_each
from ._reference.eager import eager_function
from ._shapes import Sizes, choose_definitions, plan_workloads
from ._timing import Inputs, rotating_inputs, time_rivals
from ._verify import check_call, describe_variant


def bench(
    description: _generator.Description, given: Sizes, op: str | None, *, transposed: Sequence[str], as_json: bool
) -> None:
    definitions, chosen = choose_definitions(description, op)
    workloads = plan_workloads(definitions, chosen, [given], transposed)
    library = load_description(description)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    device_name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    if not as_json:
        print(f"Microseconds a call on {device_name}, and how many times as fast opforge is")
    rows = []
    for workload in workloads:
        definition = workload.definition
        for choices in definition.variants():
            make = functools.partial(workload.inputs, choices, device)
            try:
                times = _time_variant(library, definitions, definition, workload.scalars(choices), make)
            except (RuntimeError, MemoryError) as error:
                raise OpforgeError(f"cannot time {definition.name}: {first_line(error)}") from None
            rows.append({"op": describe_variant(definition, choices), "microseconds": times})
            if not as_json:
                print(_format_row(describe_variant(definition, choices), times), flush=True)
    if as_json:
        setting = {"device": device_name, "torch": torch.__version__, "shape": given, "transposed": transposed}
        print(json.dumps({**setting, "results": rows}, indent=2))


def _time_variant(
    library: Any,
    definitions: list[Definition],
    definition: Definition,
    scalars: dict[str, Any],
    make: Callable[[], Inputs],
) -> dict[str, float | None]:
    sets = rotating_inputs(make)
    getattr(library, definition.name)(**sets[0], **scalars)  # its own error says most about sizes that do not fit
    fault = check_call(library, definitions, definition.name, **sets[0], **scalars)
    if fault:
        raise OpforgeError(f"{definition.name} is not timed, because it is wrong: {fault}")

    set_up_peers(tf32=definition.precision == "tf32")
    torch.compiler.reset()
    eager = eager_function(*match_each(definitions, definition.name, **sets[0], **scalars))
    peers = {"eager": eager, "compiled": torch.compile(eager, dynamic=False)}
    rivals = {name: peer for name, peer in peers.items() if accepts(peer, sets[0])}
    times = time_rivals({"opforge": functools.partial(getattr(library, definition.name), **scalars), **rivals}, sets)
    return {name: times.get(name) for name in ("opforge", *peers)}


def set_up_peers(*, tf32: bool) -> None:
    """They get the op's own precision, and cuDNN its search for the fastest kernel."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = True


def accepts(peer: Callable[..., object], inputs: Inputs) -> bool:
    """PyTorch refuses many of the dtypes and shapes that an op takes."""
    logging.disable(logging.ERROR)  # the compiler logs each refusal with a traceback
    try:
        peer(**inputs)
    except (RuntimeError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        if "out of memory" in str(error):  # by its text, since the compiler wraps it in errors of its own
            raise
        return False
    finally:
        logging.disable(logging.NOTSET)
    return True


def _format_row(variant: str, times: Mapping[str, float | None]) -> str:
    ours = times["opforge"] or 0
    cells = [f"opforge {ours:.1f}"]
    for name in ("eager", "compiled"):
        peer = times[name]
        cells.append(f"{name} refused" if peer is None else f"{name} {peer:.1f} ({peer / ours:.2f}x)")
    return f"{variant}\n    {'   '.join(cells)}"
