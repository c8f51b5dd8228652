"""Plans for matrix products."""

from typing import Any

from ._entry import batched_alike
from ._kinds import LayoutType
from ._operation import UnsupportedError, explain
from ._plan import Plan
from ._running import Launched, as_result, as_tensor, running


class Gemm(Plan):
    """D = activation(alpha * A @ B + beta * C). Layouts are accepted, but it is the tensors' strides that count."""

    _kind = "gemm"

    def __init__(
        self,
        A: Any = None,
        B: Any = None,
        C: Any = None,
        D: Any = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        element_accumulator: Any = None,
        element: Any = None,
        layout: Any = None,
        element_A: Any = None,
        element_B: Any = None,
        element_C: Any = None,
        element_D: Any = None,
        layout_A: Any = None,
        layout_B: Any = None,
        layout_C: Any = None,
        cc: int | None = None,
        kernel_cc: int | None = None,
    ) -> None:
        elements = {"A": element_A, "B": element_B, "C": element_C, "D": element_D}
        super().__init__(self._kind, {"A": A, "B": B, "C": C, "D": D}, elements, element, element_accumulator, cc)
        self.alpha, self.beta = alpha, beta
        for each in {layout, layout_A, layout_B, layout_C} - {None, LayoutType.RowMajor, LayoutType.ColumnMajor}:
            raise UnsupportedError(explain(f"a matrix is RowMajor or ColumnMajor, not {each}", self._operation))

    def run(
        self,
        A: Any = None,
        B: Any = None,
        C: Any = None,
        D: Any = None,
        alpha: float | None = None,
        beta: float | None = None,
        sync: bool = True,
        print_module: bool = False,
        visitor_args: Any = None,
        stream: Any = None,
    ) -> Launched:
        if visitor_args is not None:
            raise UnsupportedError(explain("a plan has no epilogue visitor", self._operation))
        given, alpha, beta = self._arguments({"A": A, "B": B, "C": C, "D": D}, alpha, beta)
        return self._run(given, alpha, beta, self._load(print_module), stream, sync)

    def _run(self, given: dict[str, Any], alpha: float, beta: float, op: Any, stream: Any, sync: bool) -> Launched:
        d = as_result(given["D"])
        a, b, c, _ = batched_alike(*(None if given[key] is None else as_tensor(given[key]) for key in "ABC"), d)
        with running(d.device, stream, sync) as launched:
            op(a, b, d, c, alpha, beta)
        return launched


class GroupedGemm(Gemm):
    """The same for lists of problems, each of its own size."""

    _kind = "grouped"

    def _run(self, given: dict[str, Any], alpha: float, beta: float, op: Any, stream: Any, sync: bool) -> Launched:
        a, b, c = (None if given[key] is None else [as_tensor(each) for each in given[key]] for key in "ABC")
        targets = [as_result(each) for each in given["D"]]
        if not a or len(targets) != len(a):
            raise ValueError(
                f"A and D must have as many tensors, and at least one; got {len(a or ())} and {len(targets)}"
            )
        with running(a[0].device, stream, sync) as launched:
            results = op(a, b, c, alpha, beta)
            for number, (target, result) in enumerate(zip(targets, results, strict=True)):
                if (target.shape, target.dtype) != (result.shape, result.dtype):
                    raise ValueError(
                        f"D[{number}] must be {result.dtype}{list(result.shape)}, "
                        f"got {target.dtype}{list(target.shape)}"
                    )
            for target, result in zip(targets, results, strict=True):
                target.copy_(result)
        return launched
