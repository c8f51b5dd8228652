"""opforge wheel: one file that installs a library's ops on machines with no compiler and no opforge."""

import base64
import contextlib
import hashlib
import io
import json
import os
import re
import zipfile
from pathlib import Path

import torch

from . import _generator, _targets
from ._build import built_library
from ._compilers import find_host_compiler
from ._errors import BuildError
from ._files import replace_file
from ._toolchain import Toolchain, default_binding, find_toolkit_for_torch

_GENERATOR = "Generator: opforge"
_NORMAL_VERSION = r"N(\.N)*((a|b|rc)N)?(\.postN)?(\.devN)?(\+[a-z0-9]+(\.[a-z0-9]+)*)?".replace("N", "(0|[1-9][0-9]*)")

# For each manylinux_2_N, the last minor versions of GLIBCXX_3.4 and CXXABI_1.3 that all such systems have.
_MANYLINUX = {28: (24, 11), 31: (28, 12), 34: (29, 13), 35: (30, 13), 39: (33, 15)}


def build_wheel(
    description: _generator.Description,
    directory: Path,
    architectures: str,
    version: str,
    *,
    with_backward: bool = True,
) -> Path:
    if not re.fullmatch(_NORMAL_VERSION, version):
        raise BuildError(f"'{version}' is not a version in Python's normal form, such as 1.2.0, 2.0rc1 or 1.0+cu13")
    bundle = _generator.bundle(description, "stable")
    description.check_is_importable()
    if default_binding() != "stable":
        raise BuildError(f"a wheel needs the stable ABI of PyTorch 2.10 or later, but this is {torch.__version__}")
    derived = [_generator.backward_bundle(description, "stable")] if with_backward and bundle.derived else []
    toolchain = _choose_toolchain(architectures)
    library, *backward = (built_library(each, toolchain, for_wheel=True).content for each in (bundle, *derived))

    name = re.sub("_+", "_", bundle.library).rstrip("_").lower()
    tag = f"py3-none-{platform_tag(b''.join([library, *backward]))}"
    info = f"{name}-{version}.dist-info"
    cuda = "{}.{}".format(*toolchain.toolkit.release) if toolchain.toolkit else None
    build = {
        "binding": "stable",
        "torch": torch.__version__,
        "cuda": cuda,
        "architectures": _targets.to_list(toolchain.targets),
    }
    files = {path: text.encode() for path, text in bundle.files.items() if path.startswith(f"{bundle.library}/")}
    files[f"{bundle.library}/_C.so"] = library
    files |= {f"{bundle.library}/_backward.so": each for each in backward}
    files[f"{bundle.library}/_opforge_build.json"] = json.dumps(build).encode()
    files[f"{info}/METADATA"] = _metadata(bundle, name, version, toolchain).encode()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\n{_GENERATOR}\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    path = directory / f"{name}-{version}-{tag}.whl"
    _publish(path, _archive(files, f"{info}/RECORD"))
    return path


def _choose_toolchain(architectures: str) -> Toolchain:
    compiler = find_host_compiler()
    if architectures == "cpu":
        return Toolchain(compiler)
    toolkit = find_toolkit_for_torch()
    targets = _targets.from_option(architectures, toolkit.capabilities) or _targets.for_shipping(toolkit.capabilities)
    return Toolchain(compiler, toolkit, tuple(targets))


def platform_tag(library: bytes) -> str:
    """The oldest manylinux that has every versioned symbol that the library asks for."""

    def newest(prefix: bytes) -> int:
        return max(map(int, re.findall(b"\0" + re.escape(prefix) + rb"\.(\d+)", library)), default=0)

    glibc = max(newest(b"GLIBC_2"), 36 if b"\0GLIBC_ABI_DT_RELR" in library else 0)
    glibcxx, cxxabi = newest(b"GLIBCXX_3.4"), newest(b"CXXABI_1.3")
    for minor, (allowed_glibcxx, allowed_cxxabi) in _MANYLINUX.items():
        if glibc > 0 and glibcxx <= allowed_glibcxx and cxxabi <= allowed_cxxabi:
            return f"manylinux_2_{max(minor, glibc)}_{os.uname().machine}"
    return f"linux_{os.uname().machine}"


def _metadata(bundle: _generator.Bundle, name: str, version: str, toolchain: Toolchain) -> str:
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        f"Summary: PyTorch operators, under torch.ops.{bundle.library}",
        "Requires-Python: >=3.10",
        "Requires-Dist: torch>=2.10",
        "Classifier: Operating System :: POSIX :: Linux",
        "Classifier: Typing :: Typed",
    ]
    kernels = "This wheel has CPU kernels only."
    if toolchain.toolkit:
        major = toolchain.toolkit.release[0]
        fields.append(f"Classifier: Environment :: GPU :: NVIDIA CUDA :: {major}")
        kernels = f"This wheel needs a PyTorch for CUDA {major}. Its GPUs: {_targets.to_list(toolchain.targets)}."
    return "\n".join([*fields, "", kernels, "", *(f"    {op.schema}" for op in bundle.ops), ""])


def _archive(files: dict[str, bytes], record_path: str) -> bytes:
    def digest(content: bytes) -> str:
        return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")

    record = "".join(f"{path},sha256={digest(content)},{len(content)}\n" for path, content in files.items())
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in (files | {record_path: f"{record}{record_path},,\n".encode()}).items():
            member = zipfile.ZipInfo(path)  # with a fixed date
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _is_ours(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        notes = [archive.read(name) for name in archive.namelist() if name.endswith(".dist-info/WHEEL")]
        return not path.is_symlink() and any(_GENERATOR.encode() in note.splitlines() for note in notes)
    return False


def _publish(path: Path, content: bytes) -> None:
    if os.path.lexists(path) and not _is_ours(path):
        raise BuildError(f"refusing to overwrite {path}, which opforge did not write; move or delete it")
    try:
        replace_file(path, content)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from None
