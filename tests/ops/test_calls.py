"""What a call accepts, how it is refused, and the layout of its result."""

import pytest
import torch
from support import refused
from torch import bfloat16, float16, float32, int8, int32
from torch.multiprocessing.reductions import StorageWeakRef


def test_a_bad_argument_is_named_and_the_device_stays_usable(on):
    gemm, a, b = on.mylib.gemm, on.random(int8, 4, 4098), on.random(int8, 4098, 10)
    with refused("mylib::gemm: b must be int8[K, N] with K = 4098 (from a), got int8[4096, 10]"):
        gemm(a, b[:4096])
    with refused("mylib::gemm: a must be int8[M, K], got int8[1, 4, 4098]"):
        gemm(a[None], b)
    with refused("mylib::gemm: b must be int8[K, N], got float16[4098, 10]"):
        gemm(a, b.half())
    with refused("a must be int8[M, K] or float16[M, K] or bfloat16[M, K], got float32[4, 4098]"):
        gemm(a.float(), b.float())
    with refused("got ComplexFloat[4, 4098]"):
        gemm(a.cfloat(), b)
    with refused("c must be int32[M, N] with M = 4 (from a) and N = 10 (from b), got int32[10, 4]"):
        gemm(a, b, on.random(int32, 10, 4))
    on.check("mylib.gemm", a, b)


def test_none_for_a_required_tensor_is_named(on):
    gemm, a = on.mylib.gemm, on.random(bfloat16, 8, 8)
    for call in (
        lambda: gemm(a, None),
        lambda: gemm(a.clone().requires_grad_(), None),
        lambda: gemm(a.to("meta"), None),
        lambda: torch.vmap(lambda each: gemm(each, None))(a[None]),
        torch.autocast(a.device.type)(lambda: gemm(a, None)),
    ):
        with refused("mylib::gemm: b must be a tensor, got None"):
            call()
    with refused("dense::accumulate: out must be a tensor, got None"):
        on.dense.accumulate(None, a, a)


def test_mixed_devices_are_refused(on_gpu):
    a = on_gpu.random(int8, 16, 16)
    with refused("mylib::gemm: b must be on cuda:0 (as a is), got cpu"):
        on_gpu.mylib.gemm(a, a.cpu())
    with refused("mylib::gemm: c must be on cpu (as a is), got cuda:0"):
        on_gpu.mylib.gemm(a.cpu(), a.cpu(), a.int())
    on_gpu.check("mylib.gemm", a, a)


def test_an_unknown_kernel_family_is_refused(on_gpu, monkeypatch):
    monkeypatch.setenv("OPFORGE_KERNELS", "sm100")
    with refused("OPFORGE_KERNELS must be sm90, sm80 or simt, got 'sm100'"):
        on_gpu.mylib.gemm(on_gpu.random(int8, 16, 16), on_gpu.random(int8, 16, 16))


def test_leading_dimensions_must_agree(on):
    with refused("up must be float32[...] with ... = [2, 3] (from gate), got float32[3]"):
        on.pointwise.silu_mul(on.random(float32, 2, 3), on.random(float32, 3))


def test_sizes_written_as_expressions(on):
    thirds, x = on.language.thirds, on.random(float32, 8)
    assert thirds(torch.ones(7, 4, device=on.device), x, 2).unique().item() == 2 + 8
    with refused("w must be float32[3 * N + 1, C // groups], got float32[6, 4]"):
        thirds(on.random(float32, 6, 4), x, 2)
    with refused("with groups = 4 and C = 8 (from x), got float32[7, 4]"):
        thirds(on.random(float32, 7, 4), x, 4)
    with refused("groups must be positive in C // groups, got 0"):
        thirds(on.random(float32, 7, 4), x, 0)


@pytest.mark.parametrize("alpha", [0.5, 2.0**31, float("nan")])
def test_a_scalar_must_suit_an_integer_accumulator(on, alpha):
    a = on.random(int8, 4, 4)
    with refused("mylib::gemm: alpha must be a whole number within int32"):
        on.mylib.gemm(a, a, alpha=alpha)
    on.check("mylib.gemm", a.half(), a.half(), alpha=0.5)


def test_a_list_must_have_its_length(on):
    x = on.tensor([1, 2], int32)
    assert on.language.counted(x, 10, 3).tolist() == [7, 17]
    with refused("language::counted: offsets must have 2 values, got 3"):
        on.language.counted(x, 10, [1, 2, 3])


def test_a_dtype_argument_chooses_the_result(on):
    x, scale = on.tensor(2.5), on.tensor([3.0])
    assert on.language.cast(x, scale).dtype == bfloat16
    assert on.language.cast(x, scale, out_dtype=int8).tolist() == [8]
    with refused("out_dtype must be int8 or bfloat16, got float16"):
        on.language.cast(x, scale, out_dtype=float16)


def test_an_absent_tensor_counts_as_its_default(on):
    x = on.random(float32, 3, 5)
    assert torch.equal(on.language.affine(x), x * 0.1)


def test_a_result_too_large_to_allocate_is_an_error(on):
    u = on.tensor([1.0])
    with pytest.raises(RuntimeError, match=r"memory|allocate"):
        on.language.outer(u.expand(2**25), u.expand(2**25))
    with refused("is too large"):
        on.language.outer(u.expand(2**40), u.expand(2**40))


def test_more_axes_than_a_kernel_has(on):
    gate, up = on.random(float32, *[2, 3] * 5), on.random(float32, *[3, 2] * 5)
    on.check("pointwise.silu_mul", gate, up.permute(*reversed(range(10))))


def test_a_negated_view_is_read_as_negated(on):
    assert on.language.to_int8(on.tensor([1.0, -2.0])._neg_view()).tolist() == [-1, 2]


@pytest.mark.parametrize("shape", [(2, 6, 5, 3), (1, 6, 1, 3), (2, 6, 3, 4, 5)], ids=str)
def test_elementwise_results_keep_channels_last(on, shape):
    last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    x = on.random(float32, *shape)
    for tensor in (x, x.contiguous(memory_format=last), x.contiguous(memory_format=last)[:, :4]):
        result, theirs = on.pointwise.gelu(tensor), torch.nn.functional.gelu(tensor)
        assert result.is_contiguous(memory_format=last) == theirs.is_contiguous(memory_format=last)
        assert (
            result.stride()
            == on.pointwise.gelu(torch.empty_strided(tensor.shape, tensor.stride(), device="meta")).stride()
        )
        on.check("pointwise.gelu", tensor)


def test_other_results_are_contiguous(on):
    assert on.pointwise.gelu(on.random(float32, 5, 7).T).is_contiguous()
    x = on.random(float32, 2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert on.language.flattenable(x).is_contiguous()


def test_constants_do_not_wrap(on):
    assert on.language.constants(on.tensor([8], torch.int64)).item() == pytest.approx(8e20, rel=1e-6)


def test_a_negative_size_is_refused(on):
    with refused("the size rows cannot be negative, got -1"):
        on.language.flattenable(on.random(float32, 1, 1, 1, 1), rows=-1)


def test_a_tensor_whose_storage_was_freed_is_refused(on):
    x = on.random(float32, 3)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="x has no memory"):
        on.language.to_int8(x)


def test_no_tensor_outlives_its_call(on):
    def storages_of_calls():
        a, b, c = (on.random(bfloat16, 8, 8) for _ in range(3))
        out = on.random(float32, 8, 8)
        on.dense.accumulate(out, a, b)
        with refused("b must be"):
            on.mylib.gemm(a, b[:4], c)
        with refused("out_dtype must be int8 or bfloat16, got Float8_e8m0fnu"):
            on.language.cast(out, out[0, :1], out_dtype=torch.float8_e8m0fnu)
        results = [on.mylib.gemm(a, b, c), *on.gated.linear_gelu_saving(a, b), *on.experts.gemm_list([a], [b], [c])]
        return [StorageWeakRef(each.untyped_storage()) for each in (a, b, c, out, *results)]

    assert [each.expired() for each in storages_of_calls()] == [True] * 8
