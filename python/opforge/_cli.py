"""The opforge command. Each command imports PyTorch only if it needs it."""

import argparse
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from . import _cache, _generator, _tuning
from ._errors import OpforgeError


def run_command() -> int:
    for request in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(request) == signal.SIG_DFL:  # an exception stops the compilers too
            signal.signal(request, lambda number, _: sys.exit(128 + number))
    return main()


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        if options.command == "cache":
            print(_clear_cache(options.library) if options.action == "clear" else _list_cache(options.library))
            return 0
        if options.command == "doctor":
            from ._doctor import doctor

            return 0 if doctor() else 1
        return _run(options, _generator.Description.from_file(options.description))
    except OpforgeError as error:
        print(error, file=sys.stderr)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        print(f"opforge {options.command} needs PyTorch: pip install torch", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def _run(options: argparse.Namespace, description: _generator.Description) -> int:
    if options.command == "generate":
        description.check_is_importable()
        _generator.generate(description, options.binding, options.output)
    elif options.command == "check":
        print(_generator.check(description), end="")
    elif options.command == "wheel":
        from ._wheel import build_wheel

        print(
            build_wheel(
                description, Path(options.output), options.arch, options.version, with_backward=not options.no_backward
            )
        )
    elif options.command == "export":
        from ._export import export

        export(description, Path(options.output), options.arch)
    elif options.command == "verify":
        from ._verify import verify

        return 0 if verify(description) else 1
    elif options.command == "tune":
        from ._tune import tune

        path = _tuning.path_beside(options.description)
        tune(description, path, options.shape, options.op, options.candidates, transposed=options.transposed)
    else:
        from ._bench import bench

        if len(options.shape) > 1:
            raise OpforgeError("opforge bench takes one --shape; run it again for another")
        bench(description, options.shape[0], options.op, transposed=options.transposed, as_json=options.json)
    return 0


def _list_cache(library: str | None) -> str:
    entries = _cache.entries()
    lines = []
    for name in sorted({entry.library for entry in entries if library in (None, entry.library)}):
        own = [entry for entry in entries if entry.library == name]
        builds, size = sum(entry.path.suffix == ".so" for entry in own), sum(entry.size for entry in own)
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(own[-1].last_used))
        lines.append(
            f"{name:24} {builds:3} {'build ' if builds == 1 else 'builds'} {size / 1e6:8.1f} MB  last used {used}"
        )
    total = sum(entry.size for entry in entries)
    return "\n".join(
        [*lines, f"{total / 1e6:.1f} of {_cache.size_limit() / 1e6:.0f} MB, in {_cache.cache_directory()}"]
    )


def _clear_cache(library: str | None) -> str:
    return f"freed {_cache.clear(library) / 1e6:.1f} MB in {_cache.cache_directory()}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="opforge", description="Fused PyTorch operators from typed expressions.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        subparser.add_argument("description", help="a .op file; its stem names the library")
        return subparser

    def writing_command(name: str, purpose: str) -> argparse.ArgumentParser:
        subparser = command(name, purpose)
        subparser.add_argument("-o", "--output", required=True, metavar="DIR", type=_directory)
        return subparser

    def timing_command(name: str, purpose: str) -> argparse.ArgumentParser:
        subparser = command(name, purpose)
        subparser.add_argument(
            "--shape",
            required=True,
            action="append",
            type=_sizes,
            metavar="M=4096,N=...",
            help="and ...=8x512 or stride=2x1",
        )
        subparser.add_argument("--op", metavar="NAME", help="only this op")
        subparser.add_argument(
            "--transposed", action="append", default=[], metavar="NAME", help="store this matrix transposed"
        )
        return subparser

    generate = writing_command("generate", "write a project that builds without opforge")
    generate.add_argument("--binding", choices=["libtorch", "stable"], default="libtorch")
    command("check", "report mistakes, or each op's schema and kernels")
    command("verify", "compare every op with PyTorch in float64 and int64, on awkward shapes")
    bench = timing_command("bench", "time ops beside eager PyTorch and torch.compile")
    bench.add_argument("--json", action="store_true")
    tune = timing_command("tune", "time the candidate kernels at each --shape, and record the fastest for later builds")
    tune.add_argument("--candidates", default=25, type=_count, metavar="N", help="the likeliest N; by default 25")
    wheel = writing_command("wheel", "build a wheel that needs no compiler and no opforge")
    wheel.add_argument("--arch", default="", metavar="LIST", help='as in "8.0;9.0a", or cpu; by default, from 7.5 on')
    wheel.add_argument("--version", default="0.0.0", help="the wheel's; by default 0.0.0")
    wheel.add_argument("--no-backward", action="store_true", help="leave out the backward passes")
    export = writing_command("export", "write PTX, cubins and a C++ header, for programs without PyTorch")
    export.add_argument("--arch", default="", metavar="LIST", help='as in 9.0a, or "8.0;9.0a"')
    cache = commands.add_parser("cache", help="list or clear the builds that are kept")
    cache.add_argument("action", nargs="?", choices=["list", "clear"], default="list")
    cache.add_argument("library", nargs="?", help="only this one")
    commands.add_parser("doctor", help="check PyTorch, the compilers, the driver, the cache and installed wheels")
    return parser


def _directory(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the directory's name is empty")
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' should be a whole number from 1")
    return int(text)


def _sizes(text: str) -> dict[str, tuple[int, ...]]:
    sizes = {}
    for item in filter(None, text.replace(" ", "").split(",")):
        name, _, value = item.partition("=")
        numbers = value.split("x")
        if not all(number.isdecimal() for number in numbers) or name in sizes:
            raise argparse.ArgumentTypeError(f"'{item}' should give a size, once, a whole number, as in M=4096")
        sizes[name] = tuple(int(number) for number in numbers)
    return sizes
