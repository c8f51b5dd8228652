"""What a plan computes, as a description."""

from dataclasses import dataclass
from typing import NoReturn

_SETTINGS = "stride: int[2] = 1, padding: int[2] = 0, dilation: int[2] = 1"
_IMAGE, _FILTER, _OUTPUT = "[N, I, H, W]", "[K, I, R, S]", "[N, K, P, Q]"

# For each kind: the shapes of A, of B and of the result, and their product.
_KINDS = {
    "gemm": ("[..., M, K]", "[..., K, N]", "[..., M, N]", "(A @ B)"),
    "grouped": ("[M, K]", "[K, N]", "[M, N]", "(A @ B)"),
    "fprop": (_IMAGE, _FILTER, _OUTPUT, "conv2d(A, B, None, stride, padding, dilation)"),
    "dgrad": (_OUTPUT, _FILTER, _IMAGE, "conv2d_input({size}, B, A, stride, padding, dilation)"),
    "wgrad": (_OUTPUT, _IMAGE, _FILTER, "conv2d_weight(B, {size}, A, stride, padding, dilation)"),
}


@dataclass(frozen=True)
class Operation:
    """What `plan.construct()` gives, and `emit.pytorch` takes."""

    kind: str
    a: str
    b: str
    c: str
    d: str
    activation: str = "{}"  # around the value

    @staticmethod
    def example(kind: str, element: str = "float16") -> "Operation":
        """One that works, for an error to show."""
        return Operation(kind, element, element, element, element)

    def description(self, name: str, *, writes: bool = False) -> str:
        a_shape, b_shape, shape, product = _KINDS[self.kind]
        a, b, c, d = (each.replace("tf32", "float32") for each in (self.a, self.b, self.c, self.d))

        def tensor(text: str) -> str:
            return f"list[{text}]" if self.kind == "grouped" else text

        parameters = [f"A: {tensor(a + a_shape)}", f"B: {tensor(b + b_shape)}"]
        if writes:
            parameters.append(f"D: {d}{shape}")
        elif "{size}" in product:
            parameters.insert(0, "size: int[4]")
        parameters.append(f"C: {tensor(c + shape)} = None")
        if self.kind not in ("gemm", "grouped"):
            parameters.append(_SETTINGS)
        # A Scalar keeps a wide integer result exact. For any other, a fraction is a scale.
        number = "Scalar" if d in ("int32", "int64") else "float"
        parameters.append(f"alpha: {number} = 1, beta: {number} = 0")

        value = self.activation.format(f"alpha * {product.format(size='D.shape' if writes else 'size')} + beta * C")
        options = '@options(precision="tf32")\n' if "tf32" in (self.a, self.b) else ""
        ending = f"None:\n    D[...] = {value}" if writes else f"{tensor(d)}:\n    return {value}"
        return f"{options}def {name}({', '.join(parameters)}) -> {ending}\n"


class UnsupportedError(NotImplementedError):
    """The script asks for something that this layer does not have."""


class _UnsupportedNameError(UnsupportedError, AttributeError):
    pass


def explain(problem: str, operation: Operation | None = None) -> str:
    shown = (operation or Operation.example("gemm")).description("mine")
    return (
        f"{problem}. Write the op as a description instead, starting from this, and give it to opforge.load:\n\n{shown}"
    )


def refuse_name(name: str, operation: Operation | None = None) -> NoReturn:
    raise _UnsupportedNameError(explain(f"opforge.cutlass has no {name}", operation))
