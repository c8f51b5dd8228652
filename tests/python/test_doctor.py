"""Finding the toolkit, and what opforge doctor says of the machine."""

import re
import sys

import pytest
import torch
from opforge import BuildError, _compilers, _doctor
from opforge._cli import main
from support import run_python, write_script


@pytest.fixture
def no_toolkit(tmp_path, monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(_compilers, "_USUAL_NVCC", tmp_path / "nothing")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)


def pretend_nvcc(path, release):
    path.parent.mkdir(parents=True)
    return write_script(path, f"echo 'release {release}, sm_80 sm_90'")


def test_pypi_serves_where_no_system_toolkit_fits(tmp_path, no_toolkit):
    with pytest.raises(BuildError, match=r"none was found; point CUDA_HOME at a CUDA 13 .* torch '\.\[cuda\]'"):
        _compilers.find_toolkit("13.0")
    system = pretend_nvcc(tmp_path / "bin" / "nvcc", "12.4")
    with pytest.raises(BuildError, match=r"nvcc is from CUDA 12\.4, but this PyTorch has CUDA 13\.0; point CUDA_HOME"):
        _compilers.find_toolkit("13.0")
    from_pypi = pretend_nvcc(tmp_path / "site" / "nvidia" / "cu13" / "bin" / "nvcc", "13.0")
    sys.path_importer_cache.clear()
    assert _compilers.find_toolkit("13.2").nvcc == from_pypi
    assert _compilers.find_toolkit("12.8").nvcc == _compilers.find_toolkit().nvcc == system


def test_the_variable_that_named_a_bad_toolkit_is_blamed(tmp_path, no_toolkit, monkeypatch):
    monkeypatch.setenv("CUDA_PATH", str(tmp_path / "gone"))
    with pytest.raises(BuildError, match="point CUDA_PATH at"):
        _compilers.find_toolkit("13.0")


def test_this_machine_is_healthy(capsys):
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert re.findall(r"^ok +(.*?):", printed, re.MULTILINE)[:6] == [
        "PyTorch",
        "C++ compiler",
        "driver",
        "nvcc",
        "load",
        "cache",
    ]


@pytest.mark.gpu
def test_it_sees_the_gpu_that_pytorch_does(capsys):
    assert main(["doctor"]) == 0
    assert (
        "{}, compute capability {}.{}".format(torch.cuda.get_device_name(), *torch.cuda.get_device_capability())
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CXX", "/no/compiler", "C++ compiler: cannot run /no/compiler"),
        ("OPFORGE_CACHE_DIR", "/proc/cache", "cache: cannot write to /proc/cache"),
        ("OPFORGE_CACHE_MB", "2GB", "cache: OPFORGE_CACHE_MB must be a whole number of megabytes, got '2GB'"),
        ("MAX_JOBS", "0", "load: MAX_JOBS must be a whole number from 1, got '0'"),
    ],
)
def test_a_bad_setting_is_a_problem(monkeypatch, capsys, variable, value, message):
    monkeypatch.setenv(variable, value)
    assert main(["doctor"]) == 1
    assert f"problem  {message}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("listed", "driver", "message"),
    [
        ("9.0", (99, 0), r"no code for a GPU of compute capability 8\.6, only for 9\.0; build again with 8\.6"),
        ("8.0", (11, 8), r"this build is from CUDA 1\d\.\d, but the driver supports CUDA 11\.8; update the driver"),
        ("", (11, 8), r"the driver supports CUDA 11\.8, but PyTorch is for CUDA 1\d\.\d and sees no GPU"),
    ],
)
def test_a_gpu_that_load_would_not_serve_is_a_problem(monkeypatch, capsys, nvcc, listed, driver, message):
    monkeypatch.setattr(_doctor, "examine_driver", lambda: _doctor.Driver(driver, [("Some GPU", 86)]))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert main(["doctor"]) == 1
    assert re.search(f"problem  load: .*{message}", capsys.readouterr().out)


def test_it_runs_without_pytorch():
    code = "import sys; sys.modules['torch'] = None; from opforge._cli import main; assert main(['doctor']) == 1"
    assert "problem  PyTorch: cannot import it" in run_python(code).stdout
