import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from opforge import BuildError, _build, _generator, _toolchain
from support import BINDINGS, DESCRIPTIONS, Libraries

CPU = pytest.param("cpu")
GPU = pytest.param("gpu", marks=pytest.mark.gpu)
FAMILIES = [pytest.param(family, marks=pytest.mark.gpu) for family in ("sm90", "sm80", "simt")]
LEAST_CAPABILITY = {"sm90": 9, "sm80": 8}


def pytest_sessionstart(session):
    """A parallel run builds every library first; otherwise its workers would all wait for the same one."""
    if hasattr(session.config, "workerinput"):
        torch.set_num_threads(2)
    elif session.config.getoption("numprocesses", None):
        toolchain = _toolchain.find_toolchain()

        def build(description):
            for binding in BINDINGS:  # in turn, because they share their kernels
                _build.built_library(_generator.bundle(description, binding), toolchain)

        with ThreadPoolExecutor(max(2, os.cpu_count() // 3)) as pool:
            list(pool.map(build, DESCRIPTIONS.values()))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def nvcc():
    try:
        return _toolchain.find_toolkit_for_torch().nvcc
    except BuildError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module", params=BINDINGS)
def binding(request):
    return request.param


@pytest.fixture(params=[CPU, GPU])
def on(request, binding):
    """On the CPU, and on the GPU with the kernels that it would choose."""
    return Libraries(binding, "cpu" if request.param == "cpu" else "cuda")


@pytest.fixture(params=[CPU, GPU])
def on_stable(request):
    """For what happens in Python, above either binding."""
    return Libraries("stable", "cpu" if request.param == "cpu" else "cuda")


@pytest.fixture(params=[GPU])
def on_gpu(binding):
    return Libraries(binding, "cuda")


@pytest.fixture(params=FAMILIES)
def family(request, monkeypatch):
    return _force(request.param, monkeypatch)


@pytest.fixture(params=[CPU, GPU, *FAMILIES])
def on_each(request, binding, monkeypatch):
    """As `on`, and with each kernel family forced."""
    if request.param not in ("cpu", "gpu"):
        _force(request.param, monkeypatch)
    return Libraries(binding, "cpu" if request.param == "cpu" else "cuda")


@pytest.fixture
def hopper():
    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs Hopper")


@pytest.fixture
def mma_sync():
    if torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("needs mma.sync")


def _force(family, monkeypatch):
    major = torch.cuda.get_device_capability()[0]
    if major < LEAST_CAPABILITY.get(family, 0) or (family == "sm90" and major != 9):
        pytest.skip(f"this GPU cannot run the {family} kernels")
    monkeypatch.setenv("OPFORGE_KERNELS", family)
    return family
