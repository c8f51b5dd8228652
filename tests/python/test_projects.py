"""What `generate` writes stands alone, and opforge itself installs."""

import os
import shutil
import subprocess

import pytest
import torch
from opforge import _generator
from support import DESCRIPTIONS, ROOT, pip_install, run_python, write_script

PLAIN_LOAD = """
import sys
from pathlib import Path
import torch
from torch.utils import cpp_extension

sys.modules["opforge"] = None
project, device = Path(sys.argv[1]), sys.argv[2]
sources = [str(path) for pattern in ["*.cpp", "*.cu"] for path in project.glob(pattern)]
cpp_extension.load("plain", sources, is_python_module=False)
a = torch.randint(-128, 128, (160, 160), dtype=torch.int8, device=device)
out = torch.zeros(160, 160, dtype=torch.int32, device=device)
for _ in range(2):
    torch.ops.plain.add_product(out, a, a.T)
assert torch.equal(out.double(), 2 * a.double() @ a.T.double()) and out._version == 2
"""


def plain_project(directory, binding):
    text = b"def add_product(out: int32[M, N], a: int8[M, K], b: int8[K, N]) -> None: out[...] += a @ b"
    _generator.generate(_generator.Description("plain", "plain.op", text), binding, directory / "project")
    return directory / "project"


def test_cpp_extension_builds_the_sources_with_no_flags(tmp_path, binding, nvcc):
    project = plain_project(tmp_path, binding)
    run_python(PLAIN_LOAD, project, "cpu", TORCH_EXTENSIONS_DIR=tmp_path, TORCH_CUDA_ARCH_LIST="8.0")


@pytest.mark.gpu
def test_a_plain_sm_90_build_runs_and_says_once_what_would_be_faster(tmp_path, binding):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    project = plain_project(tmp_path, binding)
    done = run_python(PLAIN_LOAD, project, "cuda", TORCH_EXTENSIONS_DIR=tmp_path, TORCH_CUDA_ARCH_LIST="9.0")
    assert done.stderr.count("build with TORCH_CUDA_ARCH_LIST=9.0a") == 1


def test_pip_installs_a_project_that_needs_no_opforge(tmp_path):
    _generator.generate(DESCRIPTIONS["mylib"], "stable", tmp_path / "project")
    pip_install(tmp_path / "project", tmp_path / "site")
    code = """
import sys
sys.modules["opforge"] = None
import mylib, torch
a = torch.ones(2, 3, dtype=torch.int8)
assert mylib.gemm is torch.ops.mylib.gemm
assert mylib.gemm(a, a.T).tolist() == [[3, 3], [3, 3]]
assert mylib.gemm(a.to("meta"), a.T.to("meta")).shape == (2, 2)
x = torch.ones(2, 3, dtype=torch.float16, requires_grad=True)
mylib.gemm(x, x.T, alpha=3).sum().backward()
assert x.grad.unique().item() == 12
"""
    run_python(code, PYTHONPATH=tmp_path / "site")
    assert (tmp_path / "site" / "mylib" / "__init__.pyi").exists()

    libraries = list((tmp_path / "site").glob("mylib/*.so"))
    assert len(libraries) == 2  # the ops and their backward
    for library in libraries:
        symbols = subprocess.check_output(["nm", "-DC", "--defined-only", library], text=True)
        assert not [line for line in symbols.splitlines() if line.split(maxsplit=2)[2].startswith("opforge::")]


def test_a_native_build_without_a_gpu_is_for_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
import os, runpy, sys, setuptools
setuptools.setup = lambda ext_modules, **_: print(*(name for each in ext_modules for name in each.sources))
os.chdir(sys.argv[1])
runpy.run_path("setup.py")
"""
    done = run_python(code, plain_project(tmp_path, "stable"), TORCH_CUDA_ARCH_LIST="native")
    assert done.stdout.split() == ["plain.cpp"]


def test_installing_again_without_ninja_builds_again(tmp_path, monkeypatch):
    write_script(tmp_path / "ninja", "exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for added in (1, 100):
        text = f"def f(x: int8[N]) -> int8: return x + {added}".encode()
        _generator.generate(_generator.Description("again", "again.op", text), "stable", tmp_path / "project")
        pip_install(tmp_path / "project", tmp_path / f"site{added}")
    code = "import again, torch; assert again.f(torch.zeros(1, dtype=torch.int8)).item() == 100"
    run_python(code, PYTHONPATH=tmp_path / "site100")


def test_cmake_builds_a_project_that_a_cpp_program_calls(tmp_path, nvcc, device):
    project, build = tmp_path / "project", tmp_path / "build"
    _generator.generate(DESCRIPTIONS["mylib"], "stable", project)
    capability = "{}.{}".format(*torch.cuda.get_device_capability()) if device == "cuda" else "8.0"
    options = [f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}", f"-DTORCH_CUDA_ARCH_LIST={capability}"]
    options += [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DMYLIB={project}"]
    subprocess.run(["cmake", "-S", ROOT / "examples" / "libtorch", "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build, "--parallel", "3"], check=True)
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    assert (
        subprocess.check_output(build / "call_gemm", env=environment, text=True)
        == f"mylib::gemm on {device} is right\n"
    )
    assert (
        "python"
        not in subprocess.check_output(["readelf", "--dynamic", build / "call_gemm"], text=True).split("RUNPATH")[0]
    )


def test_opforge_installs_and_runs_outside_its_checkout(tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "build", "bin", "__pycache__"))
    pip_install(checkout, tmp_path / "site")
    shutil.rmtree(checkout)
    code = """
import sys, opforge._cli
assert opforge._cli.__file__.startswith(sys.argv[1])
sys.exit(opforge._cli.main(["generate", sys.argv[2], "-o", sys.argv[1] + "/out"]))
"""
    run_python(code, tmp_path, ROOT / "ops" / "mylib.op", PYTHONPATH=tmp_path / "site")
    assert (tmp_path / "out" / "opforge_runtime" / "cuda" / "sm90_gemm.cuh").exists()
    assert (tmp_path / "site" / "bin" / "opforge").exists()
    assert (tmp_path / "site" / "opforge" / "nn" / "layers.op").read_bytes() == DESCRIPTIONS["layers"].text
