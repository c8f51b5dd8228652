"""opforge export: PTX, cubins, a manifest and a C++ header, for programs without PyTorch."""

import functools
import json
import re
import shutil
from pathlib import Path
from typing import Any

from . import _generator, _jobs, _targets
from ._capacity import GIB
from ._compilers import CudaToolkit, HostCompiler, find_host_compiler, find_toolkit
from ._errors import BuildError
from ._workshop import workshop

_MANIFEST_FORMAT = 1
_LISTING_FILES = ("list-kernels.cpp", "opforge_runtime/driver/listing.h")


def export(description: _generator.Description, destination: Path, architectures: str) -> None:
    bundle = _generator.bundle(description, "driver")
    library = bundle.library
    compiler, toolkit = find_host_compiler(), find_toolkit()
    chosen = _targets.from_option(architectures, toolkit.capabilities)
    targets = sorted({_targets.Target(target.number, target.suffix) for target in chosen})
    if not targets:
        raise BuildError("an export needs its GPUs named, as in --arch 9.0a")

    with workshop(bundle.files) as directory:
        kernels = _list_kernels(library, directory, compiler, toolkit)
        images = _compile(library, directory, toolkit.command(compiler), targets)
        manifest = {
            "format": _MANIFEST_FORMAT,
            "library": library,
            "cuda": "{}.{}".format(*toolkit.release),
            "header": f"{library}.hpp",
            "source": f"{library}.cu",
            "ops": {op.name: op.schema for op in bundle.ops},
            "kernels": kernels,
            "images": images,
        }
        (directory / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")

        finished = [path for path in bundle.files if path not in _LISTING_FILES]
        finished += [
            f"{library}_entries.h",
            "manifest.json",
            *(image[kind] for image in images for kind in ("ptx", "cubin")),
        ]
        for path in finished:
            (directory / "finished" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(directory / path, directory / "finished" / path)
        _generator.place(f"the export of {library}", directory / "finished", destination)


def _list_kernels(library: str, directory: Path, compiler: HostCompiler, toolkit: CudaToolkit) -> Any:
    includes = [f"-isystem{path}" for path in toolkit.directories("include")]
    build = [*compiler.command, "-std=c++17", *includes, _LISTING_FILES[0], "-o", "list-kernels"]
    for command in (build, ["./list-kernels"]):
        _jobs.run_jobs([_jobs.Job(command)], directory, library, f"listing the kernels of {library}")
    return json.loads((directory / "entries.json").read_text())


def _compile(library: str, directory: Path, nvcc: list[str], targets: list[_targets.Target]) -> list[dict[str, Any]]:
    images: list[dict[str, Any]] = [
        {"target": target.code, "ptx": f"{library}.{target.code}.ptx", "cubin": f"{library}.{target.code}.cubin"}
        for target in targets
    ]
    to_ptx, to_cubin = [], []
    for image in images:
        start = [*nvcc, f"-arch={image['target']}"]
        to_ptx.append(_jobs.Job([*start, "-std=c++17", "-ptx", f"{library}.cu", "-o", image["ptx"]], 2 * GIB))
        assemble = [*start, "-cubin", "-Xptxas=-v", image["ptx"], "-o", image["cubin"]]
        to_cubin.append(_jobs.Job(assemble, on_success=functools.partial(_note_resources, image)))
    _jobs.run_jobs(to_ptx, directory, library, f"compiling {library}")
    _jobs.run_jobs(to_cubin, directory, library, f"assembling {library}")
    return images


def _note_resources(image: dict[str, Any], report: str) -> None:
    usage = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers([^\n]*)", report, re.DOTALL)
    image["resources"] = {
        entry: {
            "registers": int(registers),
            "static_shared_bytes": sum(map(int, re.findall(r"(\d+) bytes smem", rest))),
        }
        for entry, registers, rest in sorted(usage)
    }
