"""Without a GPU: the kernels compile for each architecture, with the right instructions and no spills."""

import re
import subprocess

import pytest
from opforge import _generator
from support import DESCRIPTIONS

# A kernel file, the variant to build, and how PTX spells its product: in wgmma, in mma.sync, and without either.
INSTANCES = {
    "int8": ("mylib", "gemm", 0, "k32.s32.s8.s8", "k32.row.col.s32.s8.s8.s32", "dp4a.s32.s32"),
    "bfloat16": ("mylib", "gemm", 2, "k16.f32.bf16.bf16", "k16.row.col.f32.bf16.bf16.f32", "fma.rn.f32"),
    "fp8": ("quantised", "linear_fp8", 0, "k32.f32.e4m3.e4m3", "k32.row.col.f32.e4m3.e4m3.f32", "fma.rn.f32"),
    "tf32": ("dense", "bmm_tf32", 0, "k8.f32.tf32.tf32", "k8.row.col.f32.tf32.tf32.f32", "fma.rn.f32"),
    "conv": ("conv", "conv2d_int8", 0, "k32.s32.s8.s8", "k32.row.col.s32.s8.s8.s32", "dp4a.s32.s32"),
    "wgrad": ("conv", "conv2d_weight", 0, "k16.f32.f16.f16", "k16.row.col.f32.f16.f16.f32", "fma.rn.f32"),
    "routed": ("experts", "routed_swiglu", 0, "k16.f32.bf16.bf16", "k16.row.col.f32.bf16.bf16.f32", "fma.rn.f32"),
    "ragged-sum": ("fused", "step_experts", 0, "k32.s32.s8.u8", "k32.row.col.s32.s8.u8.s32", "dp4a.s32.u32"),
    "list": ("fused", "listed", 0, "k32.s32.s8.s8", "k32.row.col.s32.s8.s8.s32", "dp4a.s32.s32"),
    "float32": ("dense", "bmm", 0, None, None, "fma.rn.f32"),
    "rows": ("rows", "add_norm_fp8", 1, None, None, "shfl.sync.bfly"),
    "gelu": ("pointwise", "gelu", 1, None, None, "ld.global.v4"),
}


@pytest.mark.parametrize("architecture", ["75", "80", "89", "90a", "120"])
@pytest.mark.parametrize("instance", INSTANCES)
def test_instructions_and_registers(tmp_path, nvcc, instance, architecture):
    library, op, variant, wgmma, mma, plain = INSTANCES[instance]
    _generator.generate(DESCRIPTIONS[library], "stable", tmp_path)
    flags = ["-std=c++17", f"-arch=sm_{architecture}", f"-DOPFORGE_ONLY_VARIANT={variant}", "-Werror=all-warnings"]
    done = subprocess.run(
        [nvcc, *flags, "-cubin", "--keep", "-Xptxas=-v", f"{op}_kernel.cu"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    ptx = (tmp_path / f"{op}_kernel.ptx").read_text()

    if instance == "fp8" and architecture in ("80", "90a"):
        mma = "k16.row.col.f32.f16.f16.f32"
    assert set(re.findall(r"wgmma\.mma_async\.sync\.aligned\.m64n\d+(\S+)", ptx)) == {
        wgmma if architecture == "90a" else None
    } - {None}
    assert set(re.findall(r"\bmma\.sync\.aligned\.m16n8(\S+)", ptx)) == {mma if architecture != "75" else None} - {None}
    assert plain in ptx

    assert set(re.findall(r"(\d+) bytes spill", done.stderr)) == {"0"}, done.stderr
    assert "Performance Loss" not in done.stderr  # how ptxas says that it serialised wgmma


@pytest.mark.parametrize(("library", "op", "count"), [("windows", "same", 3), ("conv", "conv2d_int8", 0)])
def test_an_eight_bit_convolution_has_depthwise_kernels_if_it_takes_groups(tmp_path, nvcc, library, op, count):
    _generator.generate(DESCRIPTIONS[library], "stable", tmp_path)
    subprocess.run([nvcc, "-std=c++17", "-arch=sm_89", "-ptx", f"{op}_kernel.cu"], cwd=tmp_path, check=True)
    assert len(re.findall(r"\.entry \S*depthwise", (tmp_path / f"{op}_kernel.ptx").read_text())) == count
