"""The opforge command, as a user runs it."""

import json
import re
import subprocess
import sys

import pytest
import torch
from opforge import _cli, _verify
from support import ROOT, run_without_torch

MYLIB = ROOT / "ops" / "mylib.op"
ONE_OP = "def double_it(x: int8[N]) -> int8:\n    return 2 * x\n"


def opforge(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "opforge", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_check_prints_schemas_and_kernels():
    assert opforge("check", MYLIB).stdout.splitlines()[:2] == [
        "mylib::gemm(Tensor a, Tensor b, Tensor? c=None, float alpha=1.0, float beta=1.0) -> Tensor",
        "  int8 @ int8 -> int32: sm90 (wgmma), sm80 (mma.sync), simt (dp4a), cpu",
    ]


@pytest.mark.parametrize("command", [["check"], ["verify"], ["bench", "--shape", "N=4"], ["generate", "-o"]])
def test_every_command_reports_a_mistake_the_same_way(tmp_path, command):
    path = tmp_path / "bad.op"
    path.write_text(ONE_OP.replace("2 * x", "gleu(x)"))
    output = [tmp_path / "out"] if command[0] == "generate" else []
    assert opforge(*command, *output, path, status=1).stderr == (
        f"{path}:2:12: error: unknown function 'gleu'\n    return gleu(x)\n           ^~~~ did you mean 'gelu'?\n"
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "cause"), [("missing.op", "No such file"), (".", "Is a directory"), ("/dev/zero", "at most 1 MiB")]
)
def test_an_unreadable_description(tmp_path, name, cause):
    assert cause in opforge("check", tmp_path / name, status=1).stderr


def test_generate_needs_neither_torch_nor_a_compiler(tmp_path):
    run_without_torch("generate", MYLIB, "-o", tmp_path, PATH="")
    assert {"mylib.cpp", "gemm_kernel.cu", "setup.py", "CMakeLists.txt"} <= {path.name for path in tmp_path.iterdir()}


def test_generate_gives_the_same_bytes_anywhere_and_leaves_unchanged_files(tmp_path):
    first, second = tmp_path / "a", tmp_path / 'it\'s "é" b'
    for directory in (first, second):
        opforge("generate", MYLIB, "-o", directory)
    assert contents(first) == contents(second)
    times = {path: path.stat().st_mtime_ns for path in first.rglob("*")}
    opforge("generate", MYLIB, "-o", first)
    assert times == {path: path.stat().st_mtime_ns for path in first.rglob("*")}


@pytest.mark.parametrize("kind", ["foreign", "edited", "link"])
def test_generate_never_overwrites_what_it_did_not_write(tmp_path, kind):
    project = tmp_path / "project"
    project.mkdir()
    if kind == "link":
        (project / "setup.py").symlink_to(tmp_path / "elsewhere")
    else:
        if kind == "edited":
            opforge("generate", MYLIB, "-o", project, "--binding", "stable")
        with (project / "setup.py").open("a") as file:
            file.write("# mine\n")
    before = contents(tmp_path)
    assert "refusing to overwrite setup.py" in opforge("generate", MYLIB, "-o", project, status=1).stderr
    assert contents(tmp_path) == before


def test_generate_removes_only_its_own_stale_files(tmp_path):
    description, project = tmp_path / "lib.op", tmp_path / "project"
    description.write_text(ONE_OP)
    opforge("generate", description, "-o", project)
    (project / "double_it_epilogue.h").write_text("mine now")
    description.write_text(ONE_OP.replace("double_it", "twice"))
    opforge("generate", description, "-o", project)
    assert sorted(path.name for path in project.glob("*_*.*")) == [
        "double_it_epilogue.h",
        "twice_epilogue.h",
        "twice_kernel.cu",
    ]
    assert "another library's project" in opforge("generate", MYLIB, "-o", project, status=1).stderr
    (project / ".opforge-files").write_text("hello")
    assert ".opforge-files is damaged" in opforge("generate", description, "-o", project, status=1).stderr


def test_generate_refuses_a_package_that_python_would_shadow(tmp_path):
    description = tmp_path / "json.op"
    description.write_bytes(MYLIB.read_bytes())
    assert "gives Python's own module" in opforge("generate", description, "-o", tmp_path / "out", status=1).stderr


def test_generate_into_a_file_is_an_error(tmp_path):
    (tmp_path / "file").write_text("")
    assert "cannot write" in opforge("generate", MYLIB, "-o", tmp_path / "file", status=1).stderr


def test_verify_passes_a_right_op():
    assert "ok      gemm(int8, int8, int32) on cpu" in opforge("verify", MYLIB).stdout


def test_verify_fails_an_op_that_does_not_do_what_its_text_says(tmp_path, monkeypatch, capsys):
    built = _verify.load_description(_cli._generator.Description.from_file(MYLIB))
    monkeypatch.setattr(_verify, "load_description", lambda _: built)
    (tmp_path / "mylib.op").write_text(MYLIB.read_text().replace("+ beta", "- beta"))
    assert _cli.main(["verify", str(tmp_path / "mylib.op")]) == 1
    assert capsys.readouterr().out.count("FAILED") == 3 * (1 + torch.cuda.is_available())


def test_verify_fails_an_op_that_raises_and_goes_on(tmp_path, monkeypatch, capsys):
    built = _verify.load_description(_cli._generator.Description.from_file(MYLIB))
    monkeypatch.setattr(_verify, "load_description", lambda _: built)
    (tmp_path / "mylib.op").write_text(MYLIB.read_text().replace("c: int32", "c: int16"))
    assert _cli.main(["verify", str(tmp_path / "mylib.op")]) == 1
    said = capsys.readouterr().out
    assert re.search(
        r"FAILED  gemm\(int8, int8, int16\) on cpu\n +it raised: mylib::gemm: c must .*; called with a=", said
    )
    assert "ok      gemm(float16, float16, float16) on cpu" in said


def test_verify_does_not_blame_an_op_for_the_oracles_failure(monkeypatch, capsys):
    def fail(call):
        raise torch.OutOfMemoryError("out of memory\nand advice")

    monkeypatch.setattr(_verify.oracle, "expected", fail)
    assert _cli.main(["verify", str(MYLIB)]) == 1
    assert capsys.readouterr() == ("", "cannot verify gemm(int8, int8, int32) on cpu: out of memory\n")


def test_bench_times_each_variant_beside_its_peers(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    report = json.loads(opforge("bench", MYLIB, "--shape", "M=64,N=64,K=64", "--op", "gemm", "--json").stdout)
    assert [row["op"] for row in report["results"]][1] == "gemm(float16, float16, float16)"
    assert all(time > 0 for row in report["results"] for time in row["microseconds"].values())


def test_bench_takes_a_convolutions_lists(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = ["bench", ROOT / "ops" / "conv.op", "--op", "conv2d_input", "--shape"]
    sizes = "N=1,K=4,C=2,R=3,S=3,P=3,Q=6,input_size=1x2x8x8"
    assert "eager refused" not in opforge(*command, f"{sizes},stride=2x1").stdout
    assert "grad_output has size 3 in spatial dimension 0" in opforge(*command, sizes, status=1).stderr


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--shape", "M=4,N=4"], 1, "--shape needs a value for K"),
        (["--shape", "M=4,N=4,K=4", "--op", "gem"], 1, "no op named 'gem'; it has gemm"),
        (["--shape", "M=4,N=4,K=4,k=8"], 1, "--shape gives k, which no op here has"),
        (["--shape", "M=4,N=4x8,K=4"], 1, "N takes one value, got 2"),
        (["--shape", "M=4,N=4,K=4", "--shape", "M=8,N=4,K=4"], 1, "takes one --shape"),
        (["--shape", "M=4,N=4,K=4", "--transposed", "alpha"], 1, "no matrix of that name; they take a, b, c"),
        (["--shape", "M=-4"], 2, "'M=-4' should give a size"),
    ],
)
def test_bench_explains_bad_options(options, status, message):
    assert message in opforge("bench", MYLIB, *options, status=status).stderr
