"""opforge tune, and the file that it writes."""

import dataclasses
import json
import shutil
from pathlib import Path

import opforge
import pytest
import torch
from opforge import _cli, _generator, _timing, _tune, _tuning, _wheel
from opforge._errors import OpforgeError
from support import ROOT, kernels_run_by

STORED = Path(__file__).parent / "stored" / "tuning-version-1.json"
ONE_OP = "def gemm(a: bfloat16[M, K], b: bfloat16[K, N]) -> float32:\n    return a @ b\n"


@pytest.fixture
def description(tmp_path):
    shutil.copy(STORED, tmp_path / "mylib.tuning.json")
    return Path(shutil.copy(ROOT / "ops" / "mylib.op", tmp_path))


def edit_tuning(description, edit):
    content = json.loads(STORED.read_text())
    edit(content)
    _tuning.path_beside(description).write_text(json.dumps(content))


def test_a_file_of_version_1_opens_whole():
    entries = _tuning.read(STORED)
    assert json.loads(json.dumps(list(map(dataclasses.asdict, entries)))) == json.loads(STORED.read_text())["entries"]
    assert entries[0].line() == "gemm a=bfloat16,b=bfloat16,c=bfloat16 132 1024 1280 3072 1 kn sm90 64 192 1 1 1"


@pytest.mark.parametrize(
    ("binding", "source"), [("stable", "gemm-binding.cpp"), ("libtorch", "mylib.cpp"), ("driver", "mylib.hpp")]
)
def test_each_entry_follows_its_own_dtypes_into_the_binding_and_no_kernel_changes(description, binding, source):
    tuned, plain = (
        _generator.bundle(_generator.Description.from_file(each), binding).files
        for each in (description, ROOT / "ops" / "mylib.op")
    )
    variants = [" ".join(each.split()) for each in tuned[source].split(".variant({")[1:]]
    kernels = ["{128, 96}, /*cluster=*/{2, 1}", "{64, 192}, /*cluster=*/{2, 1}", "{64, 192}, /*cluster=*/{1, 1}"]
    for variant, kernel in zip(variants, kernels, strict=True):
        assert variant.count(".tuned(") == 1
        assert kernel in variant
        assert "/*inner_axes=*/{'k', 'n'}" in variant
    assert all(tuned[path] == plain[path] for path in plain if path.endswith(".cu") and binding != "driver")


def test_a_tuned_description_checks_loads_and_computes(description, capsys):
    assert _cli.main(["check", str(description)]) == 0
    assert capsys.readouterr().out.count("tuned for 1 problem") == 3
    a = torch.randint(-9, 9, (5, 5), dtype=torch.int8)
    assert torch.equal(opforge.load(description).gemm(a, a), a.int() @ a.int())


def test_a_wheel_is_built_from_the_tuned_binding(description, monkeypatch):
    def stop_at_the_build(bundle, *_, **__):
        raise OpforgeError(bundle.files["gemm-binding.cpp"])

    monkeypatch.setattr(_wheel, "built_library", stop_at_the_build)
    with pytest.raises(OpforgeError, match=r"\.tuned\("):
        _wheel.build_wheel(_generator.Description.from_file(description), description.parent, "cpu", "1.0")


def test_entries_for_what_the_description_lost_are_passed_over(description):
    description.write_text(ONE_OP.replace("gemm", "renamed") + ONE_OP)
    assert "tuned" not in _generator.check(_generator.Description.from_file(description))
    shutil.copy(ROOT / "ops" / "mylib.op", description)
    for change, kept in [
        ({"tile": [7, 7]}, 2),
        ({"tile": [256, 32]}, 2),
        ({"family": "sm80"}, 2),
        ({"family": "sm100"}, 2),
        ({"tile": [144, 128]}, 3),
    ]:
        edit_tuning(description, lambda file, change=change: file["entries"][0]["kernel"].update(change))
        assert _generator.check(_generator.Description.from_file(description)).count("tuned") == kept, change


@pytest.mark.parametrize("rows", [144, 160])
def test_a_grouped_product_keeps_a_flipped_tile_of_any_height(rows):
    text = b"def f(x: float16[M, K], w: float16[E, N, K], o: int32[E]) -> float16:\n    return grouped_mm(x, w.mT, o)\n"
    kernel = _tuning.Kernel("sm90", (rows, 128), (1, 1), 1)
    entry = _tuning.Entry(
        "f", {"x": "float16"}, "NVIDIA H200", 132, _tuning.Problem(4096, 1024, 1024, 16, "kk"), kernel
    )
    assert "tuned for 1 problem" in _generator.check(_generator.Description("lib", "lib.op", text, (entry,)))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda file: file.pop("format"), "opforge tune did not write it"),
        (lambda file: file.update(version=2), "it has version 2, and this opforge reads version 1"),
        (lambda file: file.update(entries={}), "entries must be a list"),
        (lambda file: file["entries"][1].pop("kernel"), "in entry 2, it must have just op, dtypes"),
        (lambda file: file["entries"][0].update(op='gemm"); abort(); //'), "is no name of an op"),
        (lambda file: file["entries"][0].update(dtypes=[]), "dtypes must give"),
        (lambda file: file["entries"][0]["problem"].update(m=2**31), "m must be a whole number from 1"),
        (lambda file: file["entries"][0]["problem"].update(inner_axes="k'"), "inner_axes must be one of kk, kn"),
        (lambda file: file["entries"][0]["kernel"].update(splits=0), "splits must be a whole number from 1"),
        (lambda file: file["entries"][0]["kernel"].update(tile="128x128"), r"tile must be \[rows, columns\]"),
        (lambda file: file["entries"][0]["kernel"].update(family="sm 90"), "'sm 90' is no name of"),
        (lambda file: file["entries"][0].update(gpu=None), "gpu must be a name"),
        (lambda file: file.update(version=True), "it has version True"),
        (lambda file: file.update(notes="mine"), "it must have just format, version, entries"),
    ],
)
def test_a_damaged_file_is_named(description, edit, cause):
    edit_tuning(description, edit)
    with pytest.raises(opforge.DescriptionError, match=rf"mylib\.tuning\.json: error: .*{cause}"):
        opforge.load(description)


@pytest.mark.parametrize("text", [b"my notes", b"\xff\xfe\x00", b"[" * 100000, b'{"version": 1}'], ids=range(4))
def test_a_file_that_is_not_ours_is_never_overwritten(tmp_path, text):
    path = tmp_path / "mylib.tuning.json"
    path.write_bytes(text)
    with pytest.raises(opforge.DescriptionError, match="move it away"):
        _tuning.add(path, _tuning.read(STORED)[0])
    assert path.read_bytes() == text


def test_a_new_entry_replaces_only_its_like(description):
    path, stored = _tuning.path_beside(description), _tuning.read(STORED)
    again = dataclasses.replace(stored[1], kernel=_tuning.Kernel("sm90", (64, 64), (1, 1), 2))
    elsewhere = dataclasses.replace(stored[1], gpu="NVIDIA H100 PCIe", multiprocessors=114)
    unknown = dataclasses.replace(stored[1], gpu="another", kernel=_tuning.Kernel("sm100", (64, 64), (1, 1), 1))
    transposed = dataclasses.replace(stored[1], problem=dataclasses.replace(stored[1].problem, inner_axes="kk"))
    for entry in (unknown, again, elsewhere, transposed):
        _tuning.add(path, entry)
    assert _tuning.read(path) == (transposed, elsewhere, again, unknown, stored[0], stored[2])
    assert "tuned for 2 problems" in _generator.check(_generator.Description.from_file(description))
    assert {each.name for each in path.parent.iterdir()} == {"mylib.op", "mylib.tuning.json"}


def test_a_problem_that_is_best_untuned_loses_its_entry_and_makes_no_file(description):
    path, stored = _tuning.path_beside(description), _tuning.read(STORED)
    default = dataclasses.replace(stored[1], kernel=_tuning.Kernel("sm80", (8, 8), (1, 1), 1))
    _tuning.forget(path, default)
    assert _tuning.read(path) == (stored[0], stored[2])
    path.unlink()
    _tuning.forget(path, default)
    assert not path.exists()


@pytest.mark.parametrize(("first_time", "rerun", "wins"), [(90, 90, True), (99, 99, False), (50, 101, False)])
def test_a_kernel_wins_only_by_a_gain_that_it_repeats(first_time, rerun, wins):
    kernels = [_tuning.Kernel("sm90", (64, 64), (1, 1), splits) for splits in range(1, 21)]
    default, rival, rival_times = kernels[0], kernels[17], iter([first_time, rerun])

    def time(heat):
        return {each: 100 if each == default else next(rival_times) if each == rival else 110 for each in heat}

    assert _tune.find_winner(kernels, time)[0] == (rival if wins else default)


def test_a_pin_may_be_spelled_as_in_the_file():
    def binding_of(options):
        description = _generator.Description("pinned", "pinned.op", f"@options({options})\n{ONE_OP}".encode())
        source = _generator.bundle(description, "stable").files["gemm-binding.cpp"]
        return [line for line in source.splitlines() if ".pins(" in line]

    assert binding_of("tile=[128, 96], cluster=[2, 1]") == binding_of("tile=(128, 96), cluster=(2, 1)") != []


def test_an_empty_file_is_said_not_to_be_json(description):
    _tuning.path_beside(description).write_text("")
    with pytest.raises(opforge.DescriptionError, match="it is not JSON"):
        opforge.load(description)


def test_tune_says_why_it_cannot(description, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for path, shape, cause in [
        (description, "M=1,N=1,K=1", "no GPU is visible"),
        (description, "M=1", "needs a value for K, N"),
        (description, "m=1,n=1,k=1", "gives m, which no op here has"),
        (ROOT / "ops" / "pointwise.op", "M=1,N=1", "nothing to tune"),
    ]:
        assert _cli.main(["tune", str(path), "--shape", shape]) == 1
        assert cause in capsys.readouterr().err
    assert _tuning.path_beside(description).read_bytes() == STORED.read_bytes()


def test_tune_refuses_to_transpose_a_matrix_that_it_will_not_time(description, capsys):
    description.write_text(ONE_OP + "def doubled(x: float32[M, N]) -> float32:\n    return 2 * x\n")
    assert _cli.main(["tune", str(description), "--shape", "M=8,N=8,K=8", "--transposed", "x"]) == 1
    assert "take no matrix of that name; they take a, b" in capsys.readouterr().err


@pytest.fixture
def one_op(tmp_path):
    path = tmp_path / "tunable.op"
    path.write_text(ONE_OP)
    return path


@pytest.fixture
def slow_default(monkeypatch):
    def time_rivals(rivals, sets):
        times = _timing.time_rivals(rivals, sets)
        return times | {next(iter(rivals)): 10 * max(times.values())}

    monkeypatch.setattr(_tune, "time_rivals", time_rivals)


@pytest.mark.gpu
@pytest.mark.usefixtures("slow_default")
def test_later_builds_run_the_kernel_that_the_file_names(one_op, capsys, monkeypatch):
    progress = []
    monkeypatch.setattr(_tune, "show_progress", progress.append)
    shapes = ["--shape", "M=512,N=512,K=512", "--shape", "M=8,N=64,K=4096"]
    assert _cli.main(["tune", str(one_op), *shapes, "--candidates", "3"]) == 0
    assert "gemm(bfloat16, bfloat16) at 512x512x512: " in capsys.readouterr().out
    assert "opforge: checking gemm(bfloat16, bfloat16) at 8x64x4096: 2/3 kernels" in progress
    path = _tuning.path_beside(one_op)
    long, square = _tuning.read(path)
    assert (str(long.problem), str(square.problem)) == ("8x64x4096", "512x512x512")

    a = torch.ones(512, 512, dtype=torch.bfloat16, device="cuda")
    for splits in (2, 1):
        _tuning.add(path, dataclasses.replace(square, kernel=dataclasses.replace(square.kernel, splits=splits)))
        gemm = opforge.load(one_op).gemm
        assert len(kernels_run_by(lambda gemm=gemm: gemm(a, a))) == splits


@pytest.mark.gpu
@pytest.mark.usefixtures("slow_default")
def test_an_entry_holds_only_for_the_layout_that_was_timed(one_op):
    command = ["tune", str(one_op), "--shape", "M=512,N=512,K=512", "--candidates", "2"]
    path = _tuning.path_beside(one_op)
    assert _cli.main([*command, "--transposed", "b"]) == 0
    (entry,) = _tuning.read(path)
    assert entry.problem.inner_axes == "kk"

    _tuning.add(path, dataclasses.replace(entry, kernel=dataclasses.replace(entry.kernel, splits=2)))
    gemm = opforge.load(one_op).gemm
    a = torch.ones(512, 512, dtype=torch.bfloat16, device="cuda")
    assert [len(kernels_run_by(lambda b=b: gemm(a, b))) for b in (a.T, a)] == [2, 1]
    assert _cli.main(command) == 0
    assert [each.problem.inner_axes for each in _tuning.read(path)] == ["kn", "kk"]


@pytest.mark.gpu
def test_a_wrong_candidate_stops_the_tuning(one_op, monkeypatch):
    faults = iter([None, "element 3 is off"])
    monkeypatch.setattr(_tune, "make_check", lambda *positional, **named: lambda: next(faults))
    path = _tuning.path_beside(one_op)
    with pytest.raises(OpforgeError, match=r"is wrong with .*element 3 is off"):
        _tune.tune(_generator.Description.from_file(one_op), path, [{"M": (512,), "N": (512,), "K": (512,)}], None, 3)
    assert not path.exists()
