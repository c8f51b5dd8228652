"""opforge.nn: the layers beside their float originals, converting a model, and saving it."""

import copy
import io
from pathlib import Path
from unittest import mock

import opforge
import pytest
import torch
from support import refused
from torch import bfloat16, float8_e4m3fn, float16, float32, int8, nn

STORED = Path(__file__).with_name("stored")


def small_model():
    features = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, padding="same", groups=2)
    )
    return nn.Sequential(features, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 5)).eval()


def distance(ours, theirs):
    return ((ours.double() - theirs.double()).norm() / theirs.double().norm()).item()


@pytest.mark.parametrize("dtype", [float16, bfloat16, float32])
@pytest.mark.parametrize(("narrow", "bound"), [(int8, 0.015), (float8_e4m3fn, 0.05)])
@torch.no_grad()
def test_linear_is_near_its_original_for_rows_of_any_size(device, dtype, narrow, bound):
    original = nn.Linear(200, 37, device=device, dtype=dtype)
    x = (torch.randn(3, 7, 200, device=device) * torch.logspace(-2, 2, 7, device=device)[:, None]).to(dtype)
    x[0, 0] = 0
    result = opforge.nn.Linear.from_float(original, narrow)(x)
    assert result.dtype == dtype
    assert 0 < max(map(distance, result.unbind(1), original(x).unbind(1))) < bound


@pytest.mark.parametrize("input_range", [None, 4.5])
@torch.no_grad()
def test_conv2d_is_near_its_original(device, input_range):
    original, x = (
        nn.Conv2d(12, 18, (3, 2), (2, 1), (1, 0), (1, 2), 3, device=device),
        torch.randn(2, 12, 15, 9, device=device),
    )
    layer = opforge.nn.Conv2d.from_float(original, input_range)
    assert 0 < distance(layer(x), original(x)) < 0.02
    assert torch.equal(layer(x[1]), layer(x)[1])


@pytest.mark.parametrize("padding", ["same", "valid"])
@torch.no_grad()
def test_conv2d_takes_pytorchs_names_for_padding(padding):
    settings = {"kernel_size": (3, 4), "padding": padding, "dilation": (1, 2), "padding_mode": "zeros"}
    original, x = nn.Conv2d(4, 6, **settings), torch.randn(2, 4, 9, 11)
    layer = opforge.nn.Conv2d(4, 6, **settings)
    layer.load_state_dict(opforge.nn.Conv2d.from_float(original).state_dict())
    assert 0 < distance(layer(x), original(x)) < 0.02


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"padding": "full"}, 'padding must be numbers, "same" or "valid"'),
        ({"padding": "same", "stride": 2}, "stride must be 1"),
        ({"padding": "same", "kernel_size": (3, 2)}, "would pad one side more than the other"),
        ({"padding": 1, "padding_mode": "reflect"}, 'padding_mode must be "zeros"'),
    ],
)
def test_conv2d_refuses_padding_that_it_cannot_do(settings, message):
    with pytest.raises(ValueError, match=message):
        opforge.nn.Conv2d(4, 4, **{"kernel_size": 3} | settings)


@torch.no_grad()
def test_calibration_keeps_quiet_channels(device):
    original, loudness = (
        nn.Conv2d(8, 8, 1, groups=2, bias=False, device=device),
        torch.tensor([1.0] * 4 + [200.0] * 4, device=device),
    )
    x = torch.randn(2, 8, 12, 12, device=device) * loudness[:, None, None]
    result = opforge.nn.convert(copy.deepcopy(original), calibration=[x])(x)
    assert distance(result[:, :4], original(x)[:, :4]) < 0.06


def test_a_lone_dict_is_one_batch():
    original, x = nn.Conv2d(3, 2, 1), torch.randn(2, 3, 4, 4)
    lone, listed = (opforge.nn.convert(original, calibration=batches) for batches in ({"input": x}, [x]))
    assert torch.equal(lone.input_scale, listed.input_scale)


@torch.no_grad()
def test_a_converted_model_agrees_eagerly_and_compiled(device):
    original, x = small_model().to(device), torch.randn(4, 3, 16, 16, device=device)
    model = opforge.nn.convert(copy.deepcopy(original).train(), calibration=[x])
    assert model.training
    assert torch.equal(model[0][1].running_mean, original[0][1].running_mean)
    assert not any(type(each) in (nn.Linear, nn.Conv2d) for each in model.eval().modules())
    assert 0 < distance(model(x), original(x)) < 0.02
    torch.compiler.reset()
    assert distance(torch.compile(model, fullgraph=True)(x), model(x)) < 0.005


def test_what_convert_leaves_alone():
    class Special(nn.Linear):
        pass

    shared, hooked, patched = (nn.Linear(4, 4) for _ in range(3))
    patched.forward = torch.neg
    hooked.register_forward_hook(lambda *_: None)
    left = [
        Special(4, 4),
        hooked,
        nn.Conv2d(1, 1, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(1, 1, 2, padding="same"),
        nn.Sequential(nn.Linear(4, 4)),
        patched,
    ]
    model = opforge.nn.convert(nn.Sequential(shared, shared, *left), skip=["6"])
    assert isinstance(model[0], opforge.nn.Linear)
    assert list(model) == [model[0], model[0], *left]
    assert type(model[6][0]) is nn.Linear
    assert type(opforge.nn.convert(small_model(), float8_e4m3fn)[0][0]) is nn.Conv2d
    assert isinstance(opforge.nn.convert(nn.Linear(2, 2)), opforge.nn.Linear)


@torch.no_grad()
def test_pytorchs_own_encoder(device):
    original = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 2).to(device).eval()
    x = torch.randn(2, 9, 32, device=device)
    assert 0 < distance(opforge.nn.convert(copy.deepcopy(original))(x), original(x)) < 0.01


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@torch.no_grad()
def test_what_is_skipped_of_an_encoder_keeps_its_fast_path():
    original = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 9, 32), torch.arange(9) >= torch.tensor([[9], [5]])

    def run(skip):
        model = opforge.nn.convert(copy.deepcopy(original), skip=skip)
        with mock.patch("torch._transformer_encoder_layer_fwd", wraps=torch._transformer_encoder_layer_fwd) as fused:
            return model(x, src_key_padding_mask=padding), fused.call_count

    expected = original(x, src_key_padding_mask=padding)
    result, fused_layers = run("layers")
    assert fused_layers == 2
    assert torch.equal(result, expected)  # the fast path also zeroes the padding
    result, fused_layers = run(["layers.0", "layers.1.linear1"])
    assert fused_layers == 1
    assert 0 < distance(result[~padding], expected[~padding]) < 0.01


def test_a_refusal_leaves_the_model_as_it_was():
    model = small_model()
    with torch.no_grad():
        model[3].weight[0, 0] = torch.nan
    for settings, message in [
        ({}, "3: a weight that holds NaN"),
        ({"skip": ["head"]}, "'head', which names no module"),
        ({"dtype": float16}, "dtype must be torch.int8 or"),
        ({"calibration": []}, "needs at least one batch"),
        ({"calibration": [torch.full((1, 3, 8, 8), torch.inf)]}, "0.0: the input's range must be finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            opforge.nn.convert(model, **settings)
    assert type(model[0][0]) is nn.Conv2d


@pytest.mark.parametrize("dtype", [int8, float8_e4m3fn])
@torch.no_grad()
def test_saving_loading_and_casting_keep_every_bit(device, dtype):
    x = torch.randn(2, 3, 16, 16, device=device)
    model = opforge.nn.convert(small_model().to(device), dtype, calibration=[x])
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    fresh = opforge.nn.convert(small_model(), dtype).to(device)
    fresh.load_state_dict(torch.load(file, weights_only=True))
    assert torch.equal(fresh(x), model(x))
    assert torch.equal(fresh[3].type(torch.float32).weight_scale, model[3].weight_scale)
    assert torch.equal(model[3].weight_scale, fresh.half()[3].weight_scale)
    assert (fresh[3].weight.dtype, fresh(x.half()).dtype) == (dtype, float16)


def test_a_state_dict_of_another_kind_is_refused():
    model = opforge.nn.convert(small_model())
    with pytest.raises(RuntimeError, match=r"3\.weight must be torch\.int8, got torch\.float32"):
        model.load_state_dict(small_model().state_dict(), strict=False)
    newer = model.state_dict()
    newer._metadata["3"]["version"] = 2
    with pytest.raises(RuntimeError, match="saved by a newer opforge"):
        model.load_state_dict(newer)


@pytest.mark.parametrize("input_range", [None, 4.0])
@torch.no_grad()
def test_a_refused_state_dict_leaves_a_convolution_as_it_was(input_range):
    x, layer = torch.randn(2, 3, 8, 8), opforge.nn.Conv2d.from_float(nn.Conv2d(3, 4, 3), input_range)
    before = layer(x)
    for other_range in (None, 9.0):
        newer = opforge.nn.Conv2d.from_float(nn.Conv2d(3, 4, 3), other_range).state_dict()
        newer._metadata[""]["version"] = 2
        others = [nn.Conv2d(5, 4, 3), nn.Conv2d(3, 6, 3), nn.Conv2d(3, 4, 1), nn.Conv2d(3, 4, 3)]
        misfits = [opforge.nn.Conv2d.from_float(each, other_range).state_dict() for each in others]
        misfits[-1]["bias"] = torch.zeros(5)
        for state, message in ((newer, "newer opforge"), *((each, "size mismatch") for each in misfits)):
            with pytest.raises(RuntimeError, match=message):
                layer.load_state_dict(state)
            assert torch.equal(layer(x), before)


def test_a_fixed_scale_is_loaded_in_place():
    layer, other = (opforge.nn.Conv2d.from_float(nn.Conv2d(3, 4, 3), each) for each in (4.0, 9.0))
    scale = layer.input_scale
    layer.load_state_dict(other.state_dict())
    assert torch.equal(scale, other.input_scale)


@pytest.mark.parametrize("shape", [(2, 1, 8, 8), (8, 8)], ids=str)
def test_conv2d_names_a_wrong_input_eagerly_and_compiled(shape):
    layer = opforge.nn.Conv2d.from_float(nn.Conv2d(3, 4, 3), 4.0)
    for run in (layer, torch.compile(layer, backend="eager")):
        with refused(f"the input must be [N, 3, H, W] or [3, H, W], got {list(shape)}"):
            run(torch.ones(shape))


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_layer_with_no_inputs_is_named():
    with pytest.raises(ValueError, match="head: a layer with no inputs"):
        opforge.nn.convert(nn.ModuleDict({"head": nn.Linear(0, 4)}))


@pytest.mark.parametrize("name", ["int8", "float8_e4m3fn"])
@torch.no_grad()
def test_version_1_state_dicts_still_load(name):
    stored = torch.load(STORED / "nn-version-1.pt", weights_only=True)
    model = opforge.nn.convert(small_model(), getattr(torch, name))
    model.load_state_dict(stored[name])
    assert distance(model(stored["input"]), stored[f"{name} result"]) < 0.005


def test_backward_raises_rather_than_cut_the_graph():
    x = torch.randn(1, 3, 8, 8, requires_grad=True)
    result = opforge.nn.Conv2d.from_float(nn.Conv2d(3, 2, 1), 4.0)(x).relu_()
    with pytest.raises(RuntimeError, match=r"opforge\.nn\.Conv2d rounds its input, and has no derivative"):
        (result.sum() + x.sum()).backward()
