"""Runs clang-tidy on the generator, the tests, the examples, and the runtime's host headers through generated code.

The .cuh files are left to nvcc, with warnings as errors in the tests: Clang does not follow new CUDA releases in time.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opforge import BuildError
from opforge._compilers import find_toolkit
from torch.utils import cpp_extension

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
EXPORT_USERS = {
    "examples/export/layer.op": "examples/export/three_ways.cpp",
    "tests/python/export_calls.op": "tests/python/export_calls.cpp",
}


def commands() -> list[list[str]]:
    compiled = [entry["file"] for entry in json.loads((BUILD / "native" / "compile_commands.json").read_text())]
    own = [file for file in compiled if not Path(file).is_relative_to(BUILD)]
    runs = [["-p", str(BUILD / "native"), file] for file in own]
    runs.append([str(ROOT / "tests/generator/fuzz/fuzz_generator.cpp"), "--", "-std=c++20", f"-I{ROOT / 'generator'}"])

    includes = [f"-isystem{path}" for path in cpp_extension.include_paths()]
    for binding in ("stable", "libtorch"):
        project = BUILD / "tidy" / binding
        generate = ["generate", str(ROOT / "ops" / "mylib.op"), "-o", str(project), "--binding", binding]
        subprocess.run([sys.executable, "-m", "opforge", *generate], check=True)
        runs.append([str(project / "mylib.cpp"), "--", "-std=c++17", "-DOPFORGE_CPU_ONLY", *includes])
    for source in ("examples/libtorch/call_gemm.cpp", "runtime/torch/shortcuts.cpp"):
        runs.append([str(ROOT / source), "--", "-std=c++17", *includes])
    return [["clang-tidy", "--quiet", *run] for run in runs + export_commands()]


def export_commands() -> list[list[str]]:
    try:
        includes = [f"-isystem{path}" for path in find_toolkit().directories("include")]
    except BuildError as error:
        print(f"the programs that use an export are not checked: {error}")
        return []
    runs = []
    for description, program in EXPORT_USERS.items():
        exported = BUILD / "tidy" / Path(description).stem
        export = ["export", str(ROOT / description), "-o", str(exported), "--arch", "8.0"]
        subprocess.run([sys.executable, "-m", "opforge", *export], check=True)
        runs.append([str(ROOT / program), "--", "-std=c++17", f"-I{exported}", *includes])
    return [*runs, [str(ROOT / "runtime/driver/listing.h"), "--", "-xc++", "-std=c++17", *includes]]


def run(command: list[str]) -> bool:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(0 if all(list(pool.map(run, commands()))) else 1)
