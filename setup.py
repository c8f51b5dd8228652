"""Builds opforge-gen with CMake, and puts it inside the Python package."""

import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent.resolve()


class BuildWithGenerator(build_py):
    def run(self) -> None:
        super().run()
        build = ROOT / "build" / "package"
        package = (ROOT / "python" if self.editable_mode else Path(self.build_lib).resolve()) / "opforge"
        # An isolated build brings a new ninja each time, so the one that CMake remembers is forgotten.
        subprocess.run(["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", "-U", "CMAKE_MAKE_PROGRAM"], check=True)
        subprocess.run(["cmake", "--build", build], check=True)
        subprocess.run(["cmake", "--install", build, "--prefix", package, "--strip"], check=True)


class WithProgram(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(distclass=WithProgram, cmdclass={"build_py": BuildWithGenerator, "bdist_wheel": WheelForAnyPython})
