"""The opforge command. Only verify and bench import torch."""

import argparse
import sys
from collections.abc import Sequence

from . import _generator
from ._errors import OpforgeError


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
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
        _generator.generate(description, options.binding, options.output)
    elif options.command == "check":
        print(_generator.check(description), end="")
    elif options.command == "verify":
        from ._verify import verify

        return 0 if verify(description) else 1
    else:
        from ._bench import bench

        bench(description, options.shape, options.op, as_json=options.json)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="opforge", description="Fused PyTorch operators from typed expressions.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        subparser.add_argument("description", help="a .op file; its stem names the library")
        return subparser

    generate = command("generate", "write a project that builds without opforge")
    generate.add_argument("-o", "--output", required=True, metavar="DIR", type=_directory)
    generate.add_argument("--binding", choices=["libtorch", "stable"], default="libtorch")
    command("check", "report mistakes, or each op's schema and kernels")
    command("verify", "compare every op with PyTorch in float64 and int64, on awkward shapes")
    bench = command("bench", "time ops beside eager PyTorch and torch.compile")
    bench.add_argument(
        "--shape", required=True, type=_sizes, metavar="M=4096,N=...", help="and ...=8x512 or stride=2x1"
    )
    bench.add_argument("--op", metavar="NAME", help="only this op")
    bench.add_argument("--json", action="store_true")
    return parser


def _directory(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the directory's name is empty")
    return text


def _sizes(text: str) -> dict[str, tuple[int, ...]]:
    sizes = {}
    for item in filter(None, text.replace(" ", "").split(",")):
        name, _, value = item.partition("=")
        numbers = value.split("x")
        if not all(number.isdecimal() for number in numbers) or name in sizes:
            raise argparse.ArgumentTypeError(f"'{item}' should give a size, once, a whole number, as in M=4096")
        sizes[name] = tuple(int(number) for number in numbers)
    return sizes
