"""Plans for convolutions."""

from collections.abc import Sequence
from typing import Any

from ._entry import check_split
from ._plan import Plan
from ._running import Launched, as_result, as_tensor, running
from .shape import Conv2DProblemSize


class Conv2d(Plan):
    """D = activation(alpha * convolution(A, B) + beta * C).

    For "fprop", A is the input and B the weight. For the gradients A is the output's, and B is the weight for "dgrad"
    and the input for "wgrad".
    """

    def __init__(
        self,
        kind: str = "fprop",
        A: Any = None,
        B: Any = None,
        C: Any = None,
        D: Any = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        element: Any = None,
        element_A: Any = None,
        element_B: Any = None,
        element_C: Any = None,
        element_D: Any = None,
        element_accumulator: Any = None,
        cc: int | None = None,
        kernel_cc: int | None = None,
    ) -> None:
        if kind not in ("fprop", "dgrad", "wgrad"):
            raise ValueError(f"kind must be 'fprop', 'dgrad' or 'wgrad', got {kind!r}")
        elements = {"A": element_A, "B": element_B, "C": element_C, "D": element_D}
        super().__init__(kind, {"A": A, "B": B, "C": C, "D": D}, elements, element, element_accumulator, cc)
        self.alpha, self.beta = alpha, beta

    def run(
        self,
        A: Any = None,
        B: Any = None,
        C: Any = None,
        D: Any = None,
        stride: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0),
        dilation: Sequence[int] = (1, 1),
        alpha: float | None = None,
        beta: float | None = None,
        split_k: tuple[str, int] = ("serial", 1),
        sync: bool = True,
        print_module: bool = False,
        stream: Any = None,
    ) -> Launched:
        check_split(*split_k)
        given, alpha, beta = self._arguments({"A": A, "B": B, "C": C, "D": D}, alpha, beta)
        a, b, c = (None if given[key] is None else as_tensor(given[key], is_image=True) for key in "ABC")
        d, op = as_result(given["D"], is_image=True), self._load(print_module)
        with running(d.device, stream, sync) as launched:
            op(a, b, d, c, stride, padding, dilation, alpha, beta)
        return launched

    @staticmethod
    def output_size(
        input_size: Sequence[int],
        weight_size: Sequence[int],
        padding: Sequence[int],
        stride: Sequence[int],
        dilation: Sequence[int],
    ) -> tuple[int, int, int, int]:
        """All three sizes have the channels last."""
        problem = Conv2DProblemSize(*input_size, *weight_size, *padding, *stride, *dilation)
        return problem.N, problem.P, problem.Q, problem.K


class _OneKind(Conv2d):
    """Its tensors are named for what they are, and `run` takes alpha and beta before the geometry."""

    _kind: str
    _names: tuple[str, str, str]  # of A, B and D

    def __init__(self, *positional: Any, **named: Any) -> None:
        super().__init__(self._kind, *positional, **self._renamed(named))

    def run(self, *positional: Any, **named: Any) -> Launched:
        order = (
            "A",
            "B",
            "C",
            "D",
            "alpha",
            "beta",
            "stride",
            "padding",
            "dilation",
            "split_k",
            "sync",
            "print_module",
            "stream",
        )
        if len(positional) > len(order):
            raise TypeError(f"run takes at most {len(order)} arguments, got {len(positional)}")
        return super().run(**dict(zip(order, positional, strict=False)), **self._renamed(named))

    def _renamed(self, named: dict[str, Any]) -> dict[str, Any]:
        letters = {
            prefix + name: prefix + letter
            for name, letter in zip(self._names, "ABD", strict=True)
            for prefix in ("", "element_")
        }
        return {letters.get(name, name): value for name, value in named.items()}


class Conv2dFprop(_OneKind):
    _kind, _names = "fprop", ("input", "weight", "output")


class Conv2dDgrad(_OneKind):
    _kind, _names = "dgrad", ("grad_output", "weight", "grad_input")


class Conv2dWgrad(_OneKind):
    _kind, _names = "wgrad", ("grad_output", "input", "grad_weight")
