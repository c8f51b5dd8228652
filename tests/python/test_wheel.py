"""A wheel, installed where there is PyTorch and nothing else."""

import base64
import hashlib
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import torch
from opforge import _build, _wheel
from opforge._cli import main
from support import ROOT, run_python

DESCRIPTION = '''
def gemm(a: int8[M, K], b: int8[K, N]) -> int32:
    """Exact."""
    return a @ b

def halve(x: float32[N]) -> float32:
    return x / 2
'''


def make_wheel(directory, *options, name="shipped"):
    (directory / f"{name}.op").write_text(DESCRIPTION)
    return main(["wheel", str(directory / f"{name}.op"), "-o", str(directory / "dist"), *options])


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, nvcc):
    directory = tmp_path_factory.mktemp("wheel")
    assert make_wheel(directory, "--arch", "8.0;9.0a", "--version", "1.2.0") == 0
    (path,) = (directory / "dist").iterdir()
    return path


@pytest.fixture(scope="module")
def site(wheel):
    """The packages of a new environment that borrows PyTorch, and has the wheel."""
    root = wheel.parent.parent / "clean"
    venv.create(root, symlinks=True)
    packages = next(root.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(str(Path(torch.__file__).parent.parent))
    pip = [sys.executable, "-m", "pip", "--python", root / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", wheel], check=True)
    return packages


def run_clean(site, code):
    """With no compiler to find, and a home that cannot be written."""
    kept = {name: value for name, value in os.environ.items() if name in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")}
    command = [site.parents[2] / "bin" / "python", "-c", code]
    return subprocess.run(
        command, env=kept | {"PATH": "/proc", "HOME": "/proc"}, cwd="/", capture_output=True, text=True
    )


@pytest.mark.parametrize("imports", ["shipped, torch", "torch, shipped"])
def test_importing_it_registers_everything(site, imports):
    code = f"""
import {imports}, importlib.util, sys
assert importlib.util.find_spec("opforge") is None
importlib.reload(shipped)
del sys.modules["shipped"], sys.modules["shipped._loading"]
import shipped
for device in ["cpu", "meta", *["cuda"] * torch.cuda.is_available()]:
    a = torch.full((2, 300), -128, dtype=torch.int8, device=device)
    product = torch.ops.shipped.gemm(a, a.T)
    assert product.shape == (2, 2) and (device == "meta" or product.unique().item() == 300 * 128**2)
assert shipped.halve(torch.ones(1)).item() == 0.5
assert "shipped/_backward.so" not in open("/proc/self/maps").read()
x = torch.ones(1, requires_grad=True, device=device.replace("meta", "cpu"))
shipped.halve(x).backward()
assert x.grad.item() == 0.5
"""
    done = run_clean(site, code)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("torch.version.cuda = '11.8'", r"built with CUDA 1\d\.\d, but this PyTorch has CUDA 11\.8; install a PyTorch"),
        ("torch.version.cuda = None", "but this PyTorch has no CUDA; install a PyTorch for CUDA"),
        ("torch.__version__ = '2.9.1'", r"needs PyTorch 2\.10 or later, but this is 2\.9\.1"),
        ("torch.library.define('shipped::halve', '() -> ()')", "torch.ops.shipped is already defined"),
        ("other = torch.library.Library('shipped', 'DEF')", "torch.ops.shipped is already defined"),
    ],
)
def test_a_mismatch_names_both_sides(site, before, message):
    done = run_clean(site, f"import torch; {before}; import shipped")
    assert done.returncode == 1
    assert re.search(f"^ImportError: .*{message}", done.stderr.splitlines()[-1])


def test_the_archive_is_honest(wheel, site):
    tag = re.fullmatch(r"shipped-1\.2\.0-(py3-none-manylinux_2_(\d+)_\w+)\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert f"Tag: {tag[1]}" in files["shipped-1.2.0.dist-info/WHEEL"].decode()
    assert b"Requires-Dist: torch>=2.10\n" in files["shipped-1.2.0.dist-info/METADATA"]
    assert b"Exact." in files["shipped/__init__.pyi"]
    assert "shipped/py.typed" in files
    record = files.pop("shipped-1.2.0.dist-info/RECORD").decode()
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        assert f"{name},sha256={digest},{len(content)}\n" in record

    library = site / "shipped" / "_C.so"
    assert set(re.findall(rb"-arch (sm_\w+) ", files["shipped/_C.so"])) == {b"sm_80", b"sm_90a"}
    assert subprocess.check_output(["nm", "-D", "--defined-only", library]) == b""
    linkage = subprocess.check_output(["readelf", "--dynamic", "--version-info", library], text=True)
    assert not re.search("python|RPATH|RUNPATH|libc10", linkage)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", linkage))) <= int(tag[2])
    needed = subprocess.check_output(["nm", "-DC", "--undefined-only", library], text=True)
    assert not re.search(r"\b(at|c10|torch)::|std::[^@\n]*$", needed, re.MULTILINE)


@pytest.mark.parametrize(
    ("symbols", "tag"),
    [
        ("GLIBC_2.14 GLIBCXX_3.4.21 CXXABI_1.3.9", "manylinux_2_28"),
        ("GLIBC_2.2.5 GLIBC_2.32 GLIBCXX_3.4.26", "manylinux_2_32"),
        ("GLIBC_2.17 GLIBCXX_3.4.30", "manylinux_2_35"),
        ("GLIBC_2.38 GLIBCXX_3.4.99", "linux"),
        ("GLIBCXX_3.4.21", "linux"),
    ],
)
def test_the_platform_tag_follows_the_symbols(symbols, tag):
    assert _wheel.platform_tag(f" {symbols} ".replace(" ", "\0").encode()) == f"{tag}_{os.uname().machine}"


def test_doctor_checks_an_installed_wheel_against_the_gpu(site):
    code = """
import sys
from opforge import _doctor
_doctor.examine_driver = lambda: _doctor.Driver((99, 0), [("Some GPU", int(sys.argv[1]))])
_doctor.doctor()
"""
    assert re.search(
        r"ok +shipped: installed, from CUDA .*, for 8.0;9.0a", run_python(code, 86, PYTHONPATH=site).stdout
    )
    expected = "problem  shipped: this build has no code for a GPU of compute capability 7.5, only for 8.0, 9.0; build"
    assert expected in run_python(code, 75, PYTHONPATH=site).stdout


def test_a_wheel_replaces_only_its_own(tmp_path, capsys):
    for _ in range(2):
        assert make_wheel(tmp_path, "--arch", "cpu", name="My__Ops_") == 0
    (path,) = (tmp_path / "dist").iterdir()
    assert path.name.startswith("my_ops-0.0.0-py3-none-")
    path.write_text("mine")
    assert make_wheel(tmp_path, "--arch", "cpu", name="My__Ops_") == 1
    assert "refusing to overwrite" in capsys.readouterr().err
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--version", "1.0-beta/.."], "is not a version"), (["--arch", "sm_90"], "--arch has 'sm_90'; write it as")],
)
def test_bad_options_are_named(tmp_path, capsys, nvcc, options, message):
    assert make_wheel(tmp_path, *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "dist").exists()


def test_a_wheel_without_its_backward_says_so(tmp_path):
    assert make_wheel(tmp_path, "--arch", "cpu", "--no-backward") == 0
    zipfile.ZipFile(next((tmp_path / "dist").iterdir())).extractall(tmp_path / "site")
    code = """
import pytest, shipped, torch
with pytest.raises(RuntimeError, match="shipped was built for inference alone"):
    shipped.halve(torch.ones(1, requires_grad=True)).backward()
"""
    run_python(code, PYTHONPATH=tmp_path / "site")


def test_derived_ops_may_outnumber_those_of_a_description(tmp_path, monkeypatch):
    def list_ops(bundle, toolchain, for_wheel):
        """In place of compiling them, which would take many minutes."""
        return _build.Built(tmp_path, " ".join(op.name for op in bundle.ops).encode())

    monkeypatch.setattr(_wheel, "built_library", list_ops)
    ops = (f"def f{i}(x: float32[N], y: float32[N]) -> float32: return x * y * {i} + x\n" for i in range(130))
    (tmp_path / "many.op").write_text("".join(ops))
    assert main(["wheel", str(tmp_path / "many.op"), "-o", str(tmp_path / "dist"), "--arch", "cpu"]) == 0
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as archive:
        built, registered = archive.read("many/_backward.so").split(), archive.read("many/_backward_ops.py")
    assert len(built) == 260
    assert all(b"many_opforge_backward::" + name in registered for name in built)


def test_a_name_that_could_never_be_imported_is_refused(tmp_path, capsys):
    assert make_wheel(tmp_path, name="signal") == 1
    assert "gives Python's own module" in capsys.readouterr().err


@pytest.mark.gpu
def test_a_wheel_passes_verify(tmp_path):
    """OPFORGE_TEST_WHEELS names a directory of wheels of ops/ that were built elsewhere."""
    wheels = Path(os.environ.get("OPFORGE_TEST_WHEELS", tmp_path))
    if wheels == tmp_path:
        capability = "{}.{}".format(*torch.cuda.get_device_capability())
        assert main(["wheel", str(ROOT / "ops" / "mylib.op"), "-o", str(wheels), "--arch", capability]) == 0
    code = """
import importlib, sys
from opforge import _cli, _verify
_verify.load_description = lambda description: importlib.import_module(description.library)
sys.exit(_cli.main(["verify", sys.argv[1]]))
"""
    paths = sorted(wheels.glob("*.whl"))
    assert paths
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*pip, *paths], check=True)
    for path in paths:
        description = ROOT / "ops" / f"{path.name.split('-')[0]}.op"
        assert "cuda" in run_python(code, description, PYTHONPATH=tmp_path / "site", CXX="/no/compiler").stdout
