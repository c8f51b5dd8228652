"""The cache, with real compilers and real processes."""

import dataclasses
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import opforge
import pytest
import torch
from opforge import BuildError, _build, _cache, _capacity, _generator, _jobs, _toolchain
from opforge._cli import main
from support import run_python, write_script

DOUBLE = "def double(x: float32[N]) -> float32: return 2 * x\n"
LOAD = f"""
import torch, opforge
assert opforge.load_inline("cached", {DOUBLE!r}).double(torch.ones(1)).item() == 2
"""


class Compilers:
    """Wrappers around the real ones, which note each file that they compile."""

    def __init__(self, directory):
        self.log = directory / "compiled"
        self.log.touch()
        self.cxx = self.wrap(directory / "cxx", shutil.which("c++"))

    def wrap(self, path, program, first=""):
        note = f'case "$1" in *.cpp | *.cu) echo "$1" >> "{self.log}";; *.o) echo link >> "{self.log}";; esac'
        return write_script(path, f'{first}\n{note}\nexec "{program}" "$@"')

    def take(self):
        compiled = sorted(self.log.read_text().split())
        self.log.write_text("")
        return compiled


@pytest.fixture
def compilers(tmp_path, monkeypatch):
    compilers = Compilers(tmp_path)
    monkeypatch.setenv("CXX", str(compilers.cxx))
    monkeypatch.setenv("NVCC_CCBIN", "g++")
    monkeypatch.setenv("OPFORGE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return compilers


def bundle(text=DOUBLE, library="cached"):
    return _generator.bundle(_generator.Description(library, "cached.op", text.encode()), "stable")


def build(of=None):
    return _build.built_library(of or bundle(), _toolchain.find_toolchain()).path


WHOLE = ["cached.cpp", "double-binding.cpp", "link"]


def test_a_killed_build_leaves_nothing_in_the_way(compilers, tmp_path):
    victim = subprocess.Popen([sys.executable, "-c", LOAD], env=os.environ | {"TMPDIR": str(tmp_path)})
    while not compilers.log.read_text():
        assert victim.poll() is None
        time.sleep(0.01)
    victim.kill()
    assert victim.wait() == -signal.SIGKILL
    assert list(_cache.cache_directory().glob("*.lock"))
    (mark,) = tmp_path.glob("opforge-*/.opforge-build")
    os.utime(mark, (0, 0))
    run_python(LOAD, TMPDIR=tmp_path)
    assert not mark.exists()
    assert {path.suffix for path in _cache.cache_directory().iterdir()} == {".o", ".so"}


def test_a_terminated_command_takes_its_compilers_with_it(compilers, tmp_path):
    compilers.wrap(
        compilers.cxx, "false", first=f'[ "$1" = --version ] && exit; echo $$ >> "{tmp_path}/pids"; exec sleep 100'
    )
    (tmp_path / "cached.op").write_text(DOUBLE)
    command = [sys.executable, "-m", "opforge", "wheel", "cached.op", "-o", "dist", "--arch", "cpu"]
    victim = subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path), "MAX_JOBS": "1"})
    while not (tmp_path / "pids").exists():
        assert victim.poll() is None
        time.sleep(0.1)
    time.sleep(0.5)
    victim.terminate()
    assert victim.wait() == 128 + signal.SIGTERM
    assert not Path("/proc", (tmp_path / "pids").read_text().strip()).exists()
    assert not list(tmp_path.glob("opforge-*"))


def test_a_build_holds_up_no_other_library(compilers):
    opforge.load_inline("finished", DOUBLE)
    compilers.wrap(
        compilers.cxx,
        shutil.which("c++"),
        first=f'[ "$1" = --version ] || until [ -e "{compilers.log}.go" ]; do sleep 0.1; done',
    )
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(opforge.load_inline, "unfinished", DOUBLE)
        try:
            while not slow.done() and not list(_cache.cache_directory().glob("unfinished-*.lock")):
                time.sleep(0.01)
            assert pool.submit(opforge.load_inline, "finished", DOUBLE).result(60) is torch.ops.finished
        finally:
            Path(f"{compilers.log}.go").touch()
        assert slow.result() is torch.ops.unfinished


def test_sixteen_processes_compile_once(compilers):
    ready = "import sys, torch; print(flush=True); sys.stdin.read()\n"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    crowd = [subprocess.Popen([sys.executable, "-c", ready + LOAD], **pipes) for _ in range(16)]
    for process in crowd:
        process.stdout.readline()
    for process in crowd:
        process.stdin.close()
    assert [process.wait(600) for process in crowd] == [0] * 16
    assert compilers.take() == WHOLE


def test_damaged_files_are_built_again(compilers):
    library = build()
    whole = library.read_bytes()
    compilers.take()
    for damaged in (whole[: len(whole) // 2], b"", whole[:5000] + bytes(4096) + whole[9096:]):
        library.write_bytes(damaged)
        assert build().read_bytes() == whole
        assert compilers.take() == ["link"]
    for path in _cache.cache_directory().iterdir():
        os.truncate(path, 1000)
    run_python(LOAD)
    assert compilers.take() == WHOLE


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        ("OPFORGE_CACHE_DIR", "size=4k", "cannot write to the cache, .*: No space left on device; set OPFORGE_CACHE"),
        ("OPFORGE_CACHE_DIR", "ro", "cannot write to the cache, .*: Read-only file system; set OPFORGE_CACHE_DIR"),
        ("TMPDIR", "size=16k", "cannot build in .*: No space left on device; set TMPDIR"),
    ],
)
def test_a_full_or_read_only_disk_is_named(compilers, tmp_path, variable, options, message):
    (tmp_path / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} tmpfs "$0" && exec "$@"', tmp_path / "disk"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs to mount a file system")
    code = f"import opforge\ntry: opforge.load_inline('cached', {DOUBLE!r})\nexcept opforge.BuildError as e: print(e)"
    assert re.match(message, run_python(code, prefix=mounted, **{variable: tmp_path / "disk"}).stdout)


def test_what_shapes_the_build_builds_it_again(compilers, tmp_path, monkeypatch, nvcc):
    home = tmp_path / "cuda"
    (home / "bin").mkdir(parents=True)
    compilers.wrap(home / "bin" / "nvcc", nvcc)
    monkeypatch.setenv("CUDA_HOME", str(home))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    kernels, host = ["double_kernel.cu", "link"], sorted(["libtorch-shortcuts.cpp", *WHOLE])

    def compiled(of=None):
        build(of)
        return compilers.take()

    assert compiled() == sorted({*host, *kernels})
    assert compiled() == []
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")
    assert compiled() == kernels
    compilers.wrap(home / "bin" / "nvcc", nvcc, first='[ "$1" = --version ] && echo patched')
    assert compiled() == kernels
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-lineinfo")
    assert compiled() == kernels
    header = "opforge_runtime/cuda/elementwise.cuh"
    assert (
        compiled(dataclasses.replace(bundle(), files=bundle().files | {header: bundle().files[header] + "\n"}))
        == kernels
    )
    monkeypatch.setattr(torch, "__version__", torch.__version__ + ".post1")
    assert compiled() == host

    edited = DOUBLE + "def negate(x: float32[N]) -> float32: return -x"
    assert compiled(bundle(edited)) == ["cached.cpp", "link", "negate-binding.cpp", "negate_kernel.cu"]
    assert compiled(bundle(edited + " + 1")) == ["link", "negate-binding.cpp", "negate_kernel.cu"]


def test_a_moved_environment_builds_nothing(compilers, tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "packages").symlink_to(Path(torch.__file__).parent.parent)
    shutil.copytree(Path(opforge.__file__).parent, tmp_path / "here" / "opforge")
    code = LOAD + "import sys; assert all(sys.argv[1] in each.__file__ for each in (torch, opforge))"
    for name, expected in [("here", WHOLE), ("there", [])]:
        place = (tmp_path / "here").rename(tmp_path / name)
        run_python(code, place, PYTHONPATH=f"{place}:{place / 'packages'}")
        assert compilers.take() == expected


def test_the_size_is_bounded_and_other_files_are_left_alone(compilers, monkeypatch, capsys):
    directory = _cache.cache_directory()
    old, recent = (_cache.place_of(name, ".so") for name in ("old", "recent"))
    for path in (recent, old):
        _cache.write(path, bytes(3 * 10**6))
        os.utime(path, (0, 0))
    assert _cache.read(recent)
    (directory / "mine-1.so").write_bytes(bytes(10**7))
    monkeypatch.setenv("OPFORGE_CACHE_MB", "5")
    library = build()
    assert [path.exists() for path in (old, recent, library)] == [False, True, True]

    assert main(["cache"]) == 0
    assert re.fullmatch(
        r"cached +1 build .*\nrecent +1 build +3\.0 MB .*\n\d\.\d of 5 MB, in .*\n", capsys.readouterr().out
    )
    assert main(["cache", "clear", "recent"]) == 0
    assert [path.exists() for path in (recent, library)] == [False, True]
    with _cache.locked(library, on_wait=None):
        assert main(["cache", "clear"]) == 0
        assert sorted(path.name for path in directory.iterdir()) == [library.with_suffix(".lock").name, "mine-1.so"]


def test_a_failed_build_shows_its_first_error_and_its_log(compilers, monkeypatch):
    monkeypatch.setenv("OPFORGE_CACHE_MB", "0")
    broken = bundle()
    broken.files["double_epilogue.h"] += "int first = nowhere;\nint second = elsewhere;\n"
    with pytest.raises(BuildError) as failure:
        build(broken)
    cause, where = str(failure.value).split("\n")
    assert re.fullmatch(r"building cached failed: double_epilogue\.h:\d+:\d+: error: .*nowhere.*", cause)
    assert "elsewhere" in Path(where.removeprefix("The whole log is ")).read_text()


def test_a_compiler_that_is_killed_points_at_memory(compilers):
    compilers.wrap(compilers.cxx, shutil.which("c++"), first='[ "$1" = --version ] || kill -9 $$')
    with pytest.raises(BuildError, match="for want of memory; set MAX_JOBS lower"):
        build()


@pytest.mark.parametrize(("free", "max_jobs", "most_at_once"), [(1.5, "", 1), (3.5, "", 3), (64, "", 4), (1, "2", 2)])
def test_jobs_respect_memory_cores_and_max_jobs(tmp_path, monkeypatch, free, max_jobs, most_at_once):
    monkeypatch.setattr(_capacity, "available_memory", lambda: int(free * _capacity.GIB))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    monkeypatch.setenv("MAX_JOBS", max_jobs)
    # The first to start wait for each other, so that the count does not depend on timing.
    script = f"echo 1 >> steps; until [ $(wc -l < steps) -ge {most_at_once} ]; do :; done; sleep 0.1; echo -1 >> steps"
    _jobs.run_jobs([_jobs.Job(["timeout", "60", "sh", "-c", script])] * 5, tmp_path, "lib", "counting")
    assert max(itertools.accumulate(map(int, (tmp_path / "steps").read_text().split()))) == most_at_once


def test_a_control_group_bounds_the_memory(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n",
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 4000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _capacity.available_memory(tmp_path) == 8000 * 1024
    (tmp_path / "sys/fs/cgroup/job/memory.max").write_text("5000\n")
    assert _capacity.available_memory(tmp_path) == 4000
