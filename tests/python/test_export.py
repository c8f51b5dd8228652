"""Exports, and programs without PyTorch that use them."""

import json
import re
import subprocess
from pathlib import Path

import opforge
import pytest
import torch
from opforge import _compilers, _generator, _targets
from opforge._cli import main
from support import DESCRIPTIONS, ROOT, run_without_torch

EXAMPLE = ROOT / "examples" / "export"
CALLS = Path(__file__).with_name("export_calls.op")


def export(description, directory, architectures):
    run_without_torch("export", description, "-o", directory, "--arch", architectures)
    return directory


def build_program(source, exported, *libraries):
    toolkit = _compilers.find_toolkit()
    directories = toolkit.directories("lib64", "lib")
    paths = [f"-isystem{path}" for path in toolkit.directories("include")]
    paths += [flag for path in directories for flag in (f"-L{path}", f"-L{path}/stubs", f"-Wl,-rpath,{path}")]
    program = exported.parent / source.stem
    warnings = ["-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]
    subprocess.run(
        ["c++", "-std=c++17", *warnings, f"-I{exported}", *paths, source, "-lcuda", *libraries, "-o", program],
        check=True,
    )
    return program


def own_target():
    major, minor = torch.cuda.get_device_capability()
    return _targets.for_devices([10 * major + minor], _compilers.find_toolkit().capabilities)[0]


@pytest.fixture(scope="module")
def exported(tmp_path_factory, nvcc):
    return export(EXAMPLE / "layer.op", tmp_path_factory.mktemp("export") / 'it\'s "here" été', "8.0;9.0a")


def test_the_manifest_describes_the_images(exported):
    manifest = json.loads((exported / "manifest.json").read_text())
    assert [image["target"] for image in manifest["images"]] == ["sm_80", "sm_90a"]
    for image in manifest["images"]:
        assert (exported / image["cubin"]).read_bytes().startswith(b"\x7fELF")
        ptx = (exported / image["ptx"]).read_text()
        found = re.findall(r"\.entry (\w+)\(\s*\.param \.align \d+ \.b8 \w+\[(\d+)\]\s*\)\s*\.maxntid (\d+)", ptx)
        assert {entry: (int(size), int(threads)) for entry, size, threads in found} == {
            kernel["entry"]: (kernel["parameter_bytes"], kernel["max_block_threads"]) for kernel in manifest["kernels"]
        }
        (simt,) = (resources for entry, resources in image["resources"].items() if entry.startswith("simt_"))
        assert simt["static_shared_bytes"] > 0
    (widest,) = (kernel for kernel in manifest["kernels"] if kernel["entry"].endswith("sm90_Layout_128_256"))
    assert widest["max_dynamic_shared_bytes"] > 48 * 1024
    assert (widest["max_cluster_blocks"], widest["ops"]) == (2, ["conv_relu"])


def test_an_export_overwrites_nothing_that_is_not_its_own(tmp_path, capsys, nvcc):
    (tmp_path / "tiny.op").write_text("def f(x: int8[N]) -> int8: return x")
    arguments = [str(tmp_path / "tiny.op"), "-o", str(tmp_path / "out")]
    assert main(["export", *arguments, "--arch", "8.0"]) == 0
    assert main(["generate", *arguments]) == 1
    (tmp_path / "out" / "manifest.json").write_text("mine")
    assert main(["export", *arguments, "--arch", "8.6"]) == 1
    assert "refusing to overwrite manifest.json" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").glob("*.cubin")] == ["tiny.sm_80.cubin"]


def compile_with_nvrtc(source, directory, target):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"source.cu", 0, [], [])
    options = [b"-std=c++17", f"-I{directory}".encode(), f"-arch={target}".encode()]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.strip(b"\0")) == (0, b""), log.decode()


def test_nvrtc_compiles_the_same_source(exported):
    compile_with_nvrtc((exported / "layer.cu").read_text(), exported, "compute_90a")


def test_nvrtc_compiles_every_function_and_kind_of_kernel(tmp_path, nvcc):
    for name in ("functions", "language"):
        _generator.generate(DESCRIPTIONS[name], "stable", tmp_path / name)
        includes = "".join(f'#include "{path.name}"\n' for path in (tmp_path / name).glob("*_epilogue.h"))
        compile_with_nvrtc(includes, tmp_path / name, "compute_80")
    directory = export(CALLS, tmp_path / "calls", "8.0")
    compile_with_nvrtc((directory / "export_calls.cu").read_text(), directory, "compute_80")
    hopper = export(CALLS, tmp_path / "hopper", "9.0")
    compile_with_nvrtc((hopper / "export_calls.cu").read_text(), hopper, "compute_90a")
    assert build_program(CALLS.with_suffix(".cpp"), directory).exists()


def test_the_example_builds_without_pytorch(exported):
    linkage = subprocess.check_output(
        ["readelf", "--dynamic", build_program(EXAMPLE / "three_ways.cpp", exported, "-lnvrtc")], text=True
    )
    assert "libcuda.so" in linkage
    assert not re.search("torch|cudart", linkage)


@pytest.mark.gpu
def test_a_convolution_has_pytorchs_bits_all_three_ways(tmp_path):
    target = own_target()
    directory = export(EXAMPLE / "layer.op", tmp_path / "exported", _targets.to_list([target]))
    printed = subprocess.check_output(
        [build_program(EXAMPLE / "three_ways.cpp", directory, "-lnvrtc"), directory, target.code], text=True
    )

    def pattern(*shape):
        numbers = torch.arange(torch.Size(shape).numel(), device="cuda") * 7919 % 251
        return ((numbers - 125) / 128).bfloat16().view(shape)

    x, w = pattern(16, 28, 28, 128).movedim(-1, 1), pattern(256, 3, 3, 128).movedim(-1, 1)
    y = opforge.load(EXAMPLE / "layer.op").conv_relu(x, w, pattern(256), 1)
    assert y.unique().numel() > 100
    checksum = 0xCBF29CE484222325
    for element in y.movedim(1, -1).flatten().view(torch.uint16).tolist():
        checksum = (checksum ^ element) * 0x100000001B3 % 2**64
    assert printed == "".join(f"{way} {checksum}\n" for way in ("ptx", "cubin", "nvrtc"))


@pytest.mark.gpu
def test_calls_through_the_driver_and_their_errors(tmp_path):
    target = own_target()
    own, other = _targets.dotted(target.number), "8.0" if target.number >= 90 else "9.0"
    directory = export(CALLS, tmp_path / "exported", f"{own};{other}")
    ptx = (directory / f"export_calls.{target.code}.ptx").read_text()
    (tmp_path / "future").write_text(
        re.sub(r"release [\d.]+", "release 99.1", re.sub(r"\.version \S+", ".version 9.9", ptx))
    )
    (tmp_path / "stale").write_text(ptx.replace("probe_", "probe_1"))
    next(path for path in directory.glob("*.cubin") if target.code not in path.name).rename(tmp_path / "other")
    command = [build_program(CALLS.with_suffix(".cpp"), directory), directory / f"export_calls.{target.code}.cubin"]
    printed = subprocess.check_output([*command, "future", "stale", "other"], cwd=tmp_path, text=True, timeout=100)
    results = dict(line.split(": ", 1) for line in printed.splitlines())

    numbers = {
        "repacked and split": "8198",
        "allocations": "2",
        "large": "4096",
        "written": "8203",
        "empty": "0",
        "second result": "82030",
        "list": "33",
        "grouped": "96",
    }
    assert {name: results.get(name) for name in numbers} == numbers, printed
    for name, message in {
        "finished": "yes",
        "no context": "no CUDA context is current",
        "future": "only PTX from CUDA 99.1, but the driver supports CUDA 1",
        "stale": "come from different exports",
        "other": f"no code for a GPU of compute capability {own}, only for {other}; build again",
        "shapes": "export_calls::gemm: b must be int8[K, N] with K = 4 (from a), got int8[5, 6]",
        "dtype": "got int32[3, 10]",
        "strides": "needs one stride for each size",
        "cut short": "cut short",
    }.items():
        assert message in results[name], printed
