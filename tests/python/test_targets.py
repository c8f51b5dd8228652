"""The architectures come from the devices and the compiler together."""

import pytest
from opforge import BuildError, _targets

CUDA_13 = [75, 80, 86, 89, 90, 100, 120]
CUDA_12_1 = [50, 60, 70, 75, 80, 86, 89, 90]


def codes(targets):
    return [target.code for target in targets]


@pytest.mark.parametrize(
    ("devices", "supported", "expected"),
    [
        ([75], CUDA_13, ["sm_75"]),
        ([90, 86, 90], CUDA_13, ["sm_86", "sm_90a"]),
        ([87], CUDA_13, ["sm_86"]),
        ([120], CUDA_12_1, ["compute_90"]),
    ],
)
def test_for_devices(devices, supported, expected):
    assert codes(_targets.for_devices(devices, supported)) == expected


def test_a_gpu_older_than_the_compiler_knows_is_an_error_naming_both():
    with pytest.raises(BuildError, match=r"compute capability 7\.0, but nvcc builds only for 7\.5, 8\.0"):
        _targets.for_devices([70], CUDA_13)


def test_an_architecture_list():
    targets = _targets.from_list("Ada 7.5;9.0+PTX;", CUDA_13)
    assert codes(targets) == ["sm_75", "sm_89", "compute_90", "sm_90a"]
    assert targets[-1].flag == "-gencode=arch=compute_90a,code=sm_90a"


@pytest.mark.parametrize(
    ("text", "message"), [("sm_90", "has 'sm_90'; write it as"), ("12.0", "asks for 12.0, but nvcc")]
)
def test_a_bad_architecture_list(text, message):
    with pytest.raises(BuildError, match=message):
        _targets.from_list(text, CUDA_12_1)


def test_a_wheel_serves_every_family_that_the_compiler_knows():
    assert _targets.to_list(_targets.for_shipping(CUDA_13)) == "7.5;8.0;8.9;9.0a;10.0;12.0+PTX"
    assert _targets.to_list(_targets.for_shipping(CUDA_12_1)) == "7.5;8.0;8.9;9.0a+PTX"


@pytest.mark.parametrize(
    ("listed", "device", "driver", "message"),
    [
        ("8.0", 89, (13, 0), None),
        ("8.0+PTX", 120, (13, 2), None),
        ("8.0+PTX", 120, (13, 0), "only PTX from CUDA 13.2, but the driver supports CUDA 13.0; update the driver, or"),
        ("8.6;10.0a", 103, (13, 2), "no code for a GPU of compute capability 10.3, only for 8.6, 10.0; build again"),
        ("8.0", 80, (12, 9), "from CUDA 13.2, but the driver supports CUDA 12.9; update the driver, or build again"),
    ],
)
def test_a_mismatch_is_foreseen(listed, device, driver, message):
    found = _targets.find_mismatch(_targets.from_list(listed, None), device, (13, 2), driver)
    assert found is None if message is None else message in found
