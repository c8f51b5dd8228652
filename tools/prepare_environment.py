"""Creates .venv for `make`, installing only what the machine lacks. Needs no network if it lacks nothing."""

import argparse
import importlib.util
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
CATCH2 = ROOT / "build" / "catch2"

# By the module that shows each to be there.
PACKAGES = {
    "run": {"torch": "torch==2.11.0", "numpy": "numpy", "setuptools.command.bdist_wheel": "setuptools>=77,<82"},
    "test": {"pytest": "pytest", "xdist": "pytest-xdist"},
    "lint": {"ruff": "ruff==0.17.8", "mypy": "mypy==2.5.0"},
}
PROGRAMS = ("cmake", "ninja")


def create_environment() -> None:
    # An interpreter that has PyTorch lends all its packages. It may be a virtual environment itself,
    # which --system-site-packages would look past.
    lends = importlib.util.find_spec("torch") is not None and importlib.util.find_spec("pip") is not None
    venv.create(VENV, with_pip=not lends, symlinks=True)
    paths = [ROOT / "python", *([*site.getsitepackages(), site.getusersitepackages()] if lends else [])]
    (next(VENV.glob("lib/python*/site-packages")) / "opforge.pth").write_text("".join(f"{path}\n" for path in paths))
    command = VENV / "bin" / "opforge"
    command.write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m opforge "$@"\n')
    command.chmod(0o755)


def has_module(module: str) -> bool:
    probe = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"
    return subprocess.run([PYTHON, "-c", probe, module], capture_output=True, check=False).returncode == 0


def install_packages(group: str) -> None:
    missing = {requirement for module, requirement in PACKAGES[group].items() if not has_module(module)}
    missing |= {name for name in PROGRAMS if not shutil.which(name) and not (VENV / "bin" / name).exists()}
    if missing:
        print(f"Installing {', '.join(sorted(missing))} into {VENV.name}", flush=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *sorted(missing)], check=True)


def unpack_catch2() -> None:
    """From the distribution's package, without root. Failing that, CMake fetches Catch2's sources."""
    prefixes = (Path("/usr"), Path("/usr/local"), CATCH2 / "usr")
    if any((prefix / "include" / "catch2").is_dir() for prefix in prefixes) or not shutil.which("apt-get"):
        return
    print("Fetching Catch2", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "partial").mkdir()
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={scratch}", f"-oDir::Cache={scratch}"]
        for command in (["update"], ["download", "catch2"], ["download", "libcatch2-dev"]):
            subprocess.run([*apt, *command], cwd=scratch, capture_output=True, check=False)
        CATCH2.mkdir(parents=True, exist_ok=True)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg", "--extract", package, CATCH2], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=PACKAGES)
    group = parser.parse_args().group
    if not (VENV / "bin" / "opforge").exists() or not PYTHON.exists():
        create_environment()
    try:
        install_packages(group)
    except subprocess.CalledProcessError:
        sys.exit("pip could not install them; connect to a package index, or install them by hand")
    if group == "test":
        unpack_catch2()


if __name__ == "__main__":
    main()
