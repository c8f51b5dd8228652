"""opforge.load: its errors, its architectures, and loading again."""

import inspect
import sys

import opforge
import pytest
import torch
from opforge import _jobs
from opforge._support.release import TORCH_RELEASE
from support import ROOT, run_python

SCALED = """
    def scaled(x: float32[N]) -> {dtype}:
        return {factor} * x
"""


def test_load_returns_the_operators_and_reuses_its_build(monkeypatch):
    library = opforge.load(ROOT / "ops" / "mylib.op")
    monkeypatch.setattr(_jobs, "run_jobs", None)
    assert opforge.load(str(ROOT / "ops" / "mylib.op")).gemm is library.gemm is torch.ops.mylib.gemm


@pytest.mark.skipif(TORCH_RELEASE > (2, 11), reason="later releases keep their own way")
def test_a_call_enters_no_python_and_the_op_is_still_pytorchs():
    op, x, entered = opforge.load_inline("direct", SCALED.format(factor=2, dtype="float32")).scaled, torch.ones(1), []
    with torch.inference_mode():
        sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name) if event == "call" else None)
        result = op(x=x)
        sys.setprofile(None)
    assert (result.item(), entered) == (2, [])
    assert isinstance(op, type(torch.ops.aten.mm))
    assert op is torch.ops.direct.scaled
    assert list(inspect.signature(op).parameters) == ["args", "kwargs"]
    assert torch.compile(op, backend="eager", fullgraph=True)(x).item() == 2


def test_the_body_last_loaded_runs_and_a_changed_schema_is_refused():
    x = torch.ones(1)
    for factor, dtype in [(2, "float32"), (3, "int8"), (2, "float32")]:
        op = opforge.load_inline("notebook", SCALED.format(factor=factor, dtype=dtype)).scaled
        assert op(x).item() == factor
        assert op(x).dtype == op(x.to("meta")).dtype == getattr(torch, dtype)
    with pytest.raises(opforge.BuildError, match="notebook::scaled is already loaded as"):
        opforge.load_inline("notebook", SCALED.format(factor="k", dtype="float32").replace("])", "], k: float)"))
    assert op(x).item() == 2


def test_an_op_that_was_dropped_says_so_until_it_is_back():
    text, x = SCALED.format(factor=2, dtype="float32"), torch.ones(1)
    for _ in range(2):
        op = opforge.load_inline("dropping", text).scaled
        assert op(x).item() == 2
        opforge.load_inline("dropping", text.replace("scaled", "renamed"))
        with pytest.raises(RuntimeError, match="dropping::scaled is not in the description that was loaded last"):
            op(x)


def test_a_compiled_backward_follows_a_swap():
    compiled = torch.compile(lambda x: torch.ops.recompiled.scaled(x), backend="aot_eager")
    for factor in (2, 3):
        opforge.load_inline("recompiled", SCALED.format(factor=factor, dtype="float32"))
        x = torch.ones(1, requires_grad=True)
        assert torch.autograd.grad(compiled(x).sum(), x)[0].item() == factor


def test_sharding_follows_a_swap():
    code = """
import opforge, torch
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
mesh = init_device_mesh("cpu", (2,))
a, b = DTensor.from_local(torch.ones(4, 64), mesh, [Shard(1)]), DTensor.from_local(torch.ones(64, 4), mesh, [Shard(0)])
for body in ("a @ b", "relu(a @ b)"):
    f = opforge.load_inline("resharded", f"def f(a: float32[M, K], b: float32[K, N]) -> float32: return {body}").f
    print(f(a, b).placements[0].is_partial())
"""
    assert run_python(code).stdout.split() == ["True", "False"]


def test_two_libraries_may_have_one_op_name():
    first, second = (opforge.load_inline(f"by_{n}", SCALED.format(factor=n, dtype="float32")) for n in (2, 3))
    assert [each.scaled(torch.ones(1)).item() for each in (first, second)] == [2, 3]


def test_an_op_that_someone_else_defined_is_not_replaced():
    theirs = torch.library.Library("occupied", "FRAGMENT")
    theirs.define("scaled(Tensor x) -> Tensor")
    with pytest.raises(opforge.BuildError, match="occupied::scaled is already defined"):
        opforge.load_inline("occupied", SCALED.format(factor=2, dtype="float32"))


def test_a_mistake_raises_before_any_compiler_runs(monkeypatch):
    monkeypatch.setenv("CXX", "/no/compiler")
    with pytest.raises(opforge.DescriptionError, match=r"<lib>:3:12: error: unknown name 'y'"):
        opforge.load_inline("lib", SCALED.format(factor="y", dtype="float32"))
    with pytest.raises(opforge.BuildError, match="cannot run /no/compiler"):
        opforge.load_inline("lib", SCALED.format(factor=2, dtype="float32"))


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("OPFORGE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(opforge.BuildError, match=r"cannot write .*file/cache.*OPFORGE_CACHE_DIR"):
        opforge.load_inline("lib", SCALED.format(factor=2, dtype="float32"))


def test_awkward_paths_and_names_build_for_the_right_architectures(tmp_path, nvcc):
    """A flag that holds "arch", as "search" does, must not pass for an architecture."""
    awkward = tmp_path / 'it\'s a "dossier" été $HOME'
    awkward.mkdir()
    (awkward / "search_lib.op").write_text(
        "def search_gemm(new: int8[N], template: int) -> int8: return new + template"
    )
    code = """
import sys, torch, opforge
assert opforge.load(sys.argv[1]).search_gemm(torch.ones(1, dtype=torch.int8), 4).item() == 5
"""
    run_python(
        code, awkward / "search_lib.op", OPFORGE_CACHE_DIR=awkward, TMPDIR=awkward, TORCH_CUDA_ARCH_LIST="8.6;9.0"
    )
    library = next(awkward.glob("*.so")).read_bytes()
    assert [arch for arch in ("sm_75", "sm_86", "sm_90a") if f"-arch {arch} ".encode() in library] == [
        "sm_86",
        "sm_90a",
    ]
    assert b"libtorch_python" not in library


def test_a_build_with_gpu_kernels_runs_python_only_for_calls_that_autograd_must_see(nvcc):
    code = """
import sys, pytest, torch, opforge
from torch.autograd import forward_ad

def python_functions_in(op, *arguments):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    op(*arguments)
    sys.setprofile(None)
    return names

x, leaf = torch.ones(2), torch.ones(2, requires_grad=True)
for factor in (2, 3, 2):
    op = opforge.load_inline("gated_calls", f"def f(x: float32[N]) -> float32: return {factor} * x").f
    assert op(x).tolist() == [factor] * 2
    assert "kernel" not in python_functions_in(op, x)
    assert "kernel" in python_functions_in(op, leaf)
    assert op(leaf).grad_fn is not None
    with torch.no_grad():
        assert "kernel" not in python_functions_in(op, leaf)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        op(forward_ad.make_dual(x, x))
"""
    run_python(code, TORCH_CUDA_ARCH_LIST="9.0")


@pytest.mark.gpu
@pytest.mark.parametrize("capability", ["7.5", "8.0", "8.9"])
def test_code_for_an_older_gpu_runs_through_its_ptx(tmp_path, capability):
    """The driver compiles the PTX for this GPU, so the paths of chips without fp8 or bfloat16 hardware run."""
    (tmp_path / "older.op").write_text(
        "def f(a: float8_e4m3fn[M, K], b: float8_e5m2[K, N], c: float8_e4m3fn[N]) -> bfloat16:\n"
        "    return (a @ b).to(float8_e5m2) + c"
    )
    code = """
import sys, torch, opforge
from opforge._cli import main
assert main(["verify", sys.argv[1]]) == 0
every = torch.arange(256, device="cuda").to(torch.uint8).view(torch.float8_e4m3fn).reshape(256, 1)
a = torch.zeros(256, 16, dtype=every.dtype, device="cuda")
a[:, 3:4] = every
one = torch.ones(16, 16, device="cuda").to(torch.float8_e5m2).T
result = torch.ops.older.f(a, one, a[0])[:, :1]
torch.testing.assert_close(result.float(), every.float().to(torch.float8_e5m2).float(), rtol=0, atol=0, equal_nan=True)
"""
    run_python(code, tmp_path / "older.op", TORCH_CUDA_ARCH_LIST=f"{capability}+PTX")


@pytest.mark.gpu
def test_a_build_for_another_gpu_says_so():
    major, minor = torch.cuda.get_device_capability()
    code = """
import torch, opforge
op = opforge.load_inline("elsewhere", "def f(x: float32[N]) -> float32: return gelu(x)").f
try:
    op(torch.ones(1, device="cuda"))
except RuntimeError as error:
    print(error, torch.ones(1, device="cuda").item())
"""
    output = run_python(code, TORCH_CUDA_ARCH_LIST="8.0" if major != 8 else "9.0").stdout
    assert f"elsewhere::f: this build has no code for a GPU of compute capability {major}.{minor}, only for" in output
