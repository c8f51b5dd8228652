"""Scripts written for CUTLASS's Python package, with the import changed."""

import numpy as np
import opforge
import opforge.cutlass as cutlass
import pytest
import torch
from support import pip_install, run_python
from torch import float16, float32, int8, int32
from torch.nn import functional

ROW_MAJOR = cutlass.LayoutType.RowMajor


def whole(device, dtype, *shape, bound=3):
    tensor = torch.randint(1 - bound, bound, shape, device=device).to(dtype)
    return tensor.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else tensor


def test_int8_gemm_with_an_odd_k(device, tmp_path):
    plan = cutlass.op.Gemm(
        element_A=int8, element_B=int8, element_C=int32, element_D=int32, element_accumulator=int32, layout=ROW_MAJOR
    )
    module = cutlass.emit.pytorch(plan.construct(), name="int8_gemm", cc=plan.cc, sourcedir=tmp_path, jit=True)
    a, b, c = (
        whole(device, int8, 256, 4098, bound=128),
        whole(device, int8, 4098, 10, bound=128),
        whole(device, int32, 256, 10, bound=2**30),
    )
    product = (a.double() @ b.double()).int()
    assert torch.equal(module.run(a, b, c, 1.0, 1.0), product + c)
    assert torch.equal(module.run(a, b), product)
    assert torch.equal(torch.ops.int8_gemm.int8_gemm(a, b), product)
    assert {"int8_gemm.cpp", "int8_gemm_kernel.cu", "setup.py"} <= {path.name for path in tmp_path.iterdir()}
    with pytest.raises(RuntimeError, match="alpha must be a whole number"):
        module.run(a, b, alpha=0.5)


@pytest.mark.parametrize("channels", [64, 3])
def test_int8_convolution(device, tmp_path, channels):
    plan = cutlass.Conv2dFprop(element=int8, element_output=int32, element_accumulator=int32)
    module = cutlass.emit.pytorch(plan.construct(), "int8_conv", plan.cc, True, tmp_path)
    x, w = whole(device, int8, 32, channels, 28, 28, bound=128), whole(device, int8, 128, channels, 3, 3, bound=128)
    addend = whole(device, int8, 32, 128, 14, 14, bound=128)
    expected = functional.conv2d(x.cpu().double(), w.cpu().double(), stride=2, padding=1).int() + addend.cpu()
    result = module.run(x, w, addend, stride=(2, 2), beta=1.0)  # the padding is 1 unless it is given
    assert torch.equal(result.cpu(), expected)
    assert result.is_contiguous(memory_format=torch.channels_last)


def test_gemm_writes_into_d(device):
    a, b, c = whole(device, float16, 3, 20, 30), whole(device, float16, 40, 30).T, whole(device, float16, 3, 20, 40)
    d = torch.empty_like(c)
    plan = cutlass.Gemm(element=cutlass.DataType.f16, layout=ROW_MAJOR, layout_B=cutlass.LayoutType.ColumnMajor)
    plan.opclass, plan.swizzling_functor = cutlass.OpcodeClass.Simt, cutlass.swizzle.ThreadblockSwizzleStreamK
    plan.tile_description = {"threadblock_shape": [128, 128, 32], "stages": 3}
    plan.compile(plan.tile_descriptions()[0], alignment_A=1)
    plan.run(a, b, c, d, 2, -1, sync=False).sync()
    assert torch.equal(d, 2 * a @ b - c)
    cutlass.Gemm(a, b, torch.full_like(c, torch.nan), d).run()  # with beta 0, C is not read
    assert torch.equal(d, a @ b)
    plan.run(a, b, d, d, beta=1, stream=torch.cuda.current_stream().cuda_stream if device == "cuda" else None)
    assert torch.equal(d, 2 * a @ b)


def test_tf32_may_be_asked_of_float32_tensors():
    a, tf32 = torch.ones(2, 2), cutlass.DataType.tf32
    assert "tf32" not in cutlass.Gemm(a, a, a, a).description
    assert 'precision="tf32"' in cutlass.Gemm(a, a, a, a, element_A=tf32, element_B=tf32).description


def test_a_tensor_must_agree_with_its_own_element():
    a = torch.ones(2, 2, dtype=float16)
    assert cutlass.Gemm(a, a, a, a, element=float32, element_D=np.float16).description == (
        cutlass.Gemm(element=float16).description
    )
    with pytest.raises(ValueError, match=r"element_D is float32, but the tensor D is torch\.float16"):
        cutlass.Gemm(a, a, a, a, element_D=float32)
    with pytest.raises(ValueError, match=r"element_A is tf32, but the tensor A is torch\.float16"):
        cutlass.GroupedGemm([a], [a], [a], [a], element_A=cutlass.DataType.tf32)


def test_numpy_arrays():
    a, b = np.arange(12, dtype=np.float16).reshape(3, 4), np.ones((4, 5), np.float16)
    d = np.zeros((3, 5), np.float16)
    plan = cutlass.op.Gemm(element=np.float16, layout=ROW_MAJOR, element_accumulator=np.float32)
    plan.run(a[::-1], b, None, d)
    assert np.array_equal(d, a[::-1] @ b)
    with pytest.raises(ValueError, match="D must be writeable"):
        plan.run(a, b, None, d[::-1])
    x, w = np.ones((1, 5, 6, 2), np.float16), np.ones((3, 2, 2, 2), np.float16)
    y = np.zeros(cutlass.Conv2d.output_size(x.shape, w.shape, (0, 0), (1, 2), (1, 1)), np.float16)
    cutlass.Conv2d("fprop", element=np.float16).run(x, w, None, y, stride=(1, 2))
    assert (y.shape, set(y.flat)) == ((1, 4, 3, 3), {8})


def test_activations(device):
    a, b, d = torch.randn(9, 8, device=device), torch.randn(8, 7, device=device), torch.empty(9, 7, device=device)
    plan = cutlass.Gemm(element=float32, layout=ROW_MAJOR)
    texts = []
    for each in plan.activations():
        plan.activation = each.name
        texts.append(plan.description.replace("def gemm", f"def {each.name}"))
    library = opforge.load_inline("activated", "\n".join(texts))
    for each in plan.activations():
        expected = getattr(functional, each.name, lambda x: x)(0.5 * a @ b)
        torch.testing.assert_close(getattr(library, each.name)(a, b, alpha=0.5), expected)
    plan.activation = (cutlass.epilogue.leaky_relu, 0.25)
    plan.run(a, b, None, d)
    torch.testing.assert_close(d, functional.leaky_relu(a @ b, 0.25))


def test_grouped_gemm(device, tmp_path):
    shapes = [(5, 8, 16), (33, 7, 9), (64, 72, 40)]
    a, b, c = ([whole(device, float16, shape[i], shape[j]) for shape in shapes] for i, j in [(0, 2), (2, 1), (0, 1)])
    d = [torch.empty_like(each) for each in c]
    plan = cutlass.op.GroupedGemm(element=float16, layout=ROW_MAJOR)
    plan.run(a, b, c, d, beta=3)
    assert all(torch.equal(d[i], a[i] @ b[i] + 3 * c[i]) for i in range(3))
    module = cutlass.emit.pytorch(plan.construct(), name="grouped_gemm", cc=plan.cc, sourcedir=tmp_path, jit=True)
    assert all(map(torch.equal, module.run(a, b), map(torch.mm, a, b)))
    with pytest.raises(ValueError, match=r"D\[0\] must be torch.float16\[5, 8\]"):
        plan.run(a, b, c, d[::-1])


def test_a_problem_from_sizes_keeps_the_size_of_its_image():
    size = cutlass.shape.Conv2DProblemSize.from_sizes((2, 9, 8, 6), (10, 3, 5, 6))
    assert (size.N, size.P, size.Q, size.K) == (2, 9, 8, 10)


@pytest.mark.parametrize("kind", ["fprop", "dgrad", "wgrad"])
def test_convolutions(device, tmp_path, kind):
    size = cutlass.shape.Conv2DProblemSize(2, 9, 8, 6, 10, 3, 2, 6, 1, 0, 2, 1, 1, 2)
    geometry = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
    x, w, grad = (
        whole(device, float16, 2, 6, 9, 8),
        whole(device, float16, 10, 6, 3, 2),
        whole(device, float16, 2, 10, size.P, size.Q),
    )
    wide = [each.cpu().double().requires_grad_() for each in (x, w)]
    y = functional.conv2d(*wide, **geometry)
    x_grad, w_grad = torch.autograd.grad(y, wide, grad.cpu().double())
    plan_type, operands, result_name, product = {
        "fprop": (cutlass.Conv2dFprop, {"input": x, "weight": w}, "output", y),
        "dgrad": (cutlass.Conv2dDgrad, {"grad_output": grad, "weight": w}, "grad_input", x_grad),
        "wgrad": (cutlass.op.Conv2dWgrad, {"grad_output": grad, "input": x}, "grad_weight", w_grad),
    }[kind]
    c = whole(device, float16, *product.shape)
    expected = (2 * product.detach().to(c) - c).half()

    d, plan = torch.empty_like(c), cutlass.Conv2d(kind=kind, element=float16, element_accumulator=float32)
    plan.iterator_algorithm = "analytic"
    plan.run(*operands.values(), c, d, *geometry.values(), 2, -1, ("parallel", 2))
    assert torch.equal(d, expected)
    plan_type(element=float16).run(**operands, C=c, **{result_name: d.zero_()}, alpha=2, beta=-1, **geometry)
    assert torch.equal(d, expected)
    module = cutlass.emit.pytorch(plan.construct(), name=f"conv_{kind}", cc=plan.cc, jit=True, sourcedir=tmp_path)
    sizes = [] if kind == "fprop" else [tuple(c.shape)]
    assert torch.equal(module.run(*sizes, *operands.values(), c, *geometry.values(), 2, -1, "serial", 4), expected)


def test_an_emitted_project_installs_with_its_run(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    plan = cutlass.Gemm(element=int8, element_D=int32, layout=ROW_MAJOR)
    for name in ("earlier", "emitted"):
        assert cutlass.emit.pytorch(plan.construct(), name, 80, sourcedir=tmp_path / "out") is None
    pip_install(tmp_path / "out", tmp_path / "site")
    code = """
import sys
sys.modules["opforge"] = None
import emitted, torch
a = torch.ones(2, 3, dtype=torch.int8)
assert emitted.run(a, a.T, alpha=2).tolist() == [[6, 6], [6, 6]]
"""
    run_python(code, PYTHONPATH=tmp_path / "site")


def test_a_setup_py_of_the_users_own_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "setup.py").write_text("mine")
    with pytest.raises(opforge.BuildError, match=r"refusing to overwrite setup\.py"):
        cutlass.emit.pytorch(cutlass.Gemm(element=float16).construct(), "kept", 80)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("cutlass.Gemm(element=cutlass.DataType.s4)", "there is no element s4"),
        ("cutlass.Gemm(element=torch.complex64)", "there is no element complex64"),
        ("cutlass.Gemm(element=float16, element_B=int8)", "cannot multiply float16 by int8"),
        ("cutlass.Gemm(element=float32, element_accumulator=torch.float64)", "only float64 operands"),
        ("cutlass.Gemm(element=float16, layout=cutlass.LayoutType.TensorNHWC)", "RowMajor or ColumnMajor"),
        ("plan.activation = 'mish'", "the activations are identity, relu"),
        ("plan.epilogue_visitor = print", "plan.epilogue_visitor cannot be set"),
        ("plan.math_operation = cutlass.MathOperation.xor_popc", "only multiplies and adds"),
        ("plan.run(visitor_args={})", "no epilogue visitor"),
        ("cutlass.epilogue.trace", "no cutlass.epilogue.trace"),
        ("cutlass.op.Syrk", "no cutlass.op.Syrk"),
        ("cutlass.swizzle.Spiral", "no cutlass.swizzle.Spiral"),
        ("cutlass.emit.jax", "no cutlass.emit.jax"),
        ("cutlass.Tensor", "no cutlass.Tensor"),
    ],
)
def test_what_is_unsupported_shows_a_description_that_works(statement, message):
    with pytest.raises(cutlass.UnsupportedError, match=message) as raised:
        exec(statement, {**globals(), "plan": cutlass.Gemm(element=float16)})
    shown = str(raised.value).split("\n\n")[1]
    assert "mine(" in opforge._generator.check(opforge._generator.Description("shown", "shown", shown.encode()))
