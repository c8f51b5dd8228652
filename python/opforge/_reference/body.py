"""Compiles a body into a Python function in which every operation is a call into a library given at run time.

One body then serves both the oracle and the eager baseline. Nothing else of the description is ever executed.
"""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floor_divide",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Invert: "logical_not",
    ast.USub: "neg",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_PRODUCTS = {"matmul", "mm", "bmm", "linear", "grouped_mm"}
_VIEWS = {"t", "transpose", "movedim", "permute", "contiguous", "chunk"}
_GROUPS = "#"  # the origin of what group_index gives
_CONVERSIONS = {"float", "double", "half", "bfloat16", "short", "int", "long", "bool"}


@dataclass(frozen=True)
class Body:
    function: Callable[..., Any]  # returns the result's value, even where the description writes it
    written: str | None
    product_operand: str | None  # an argument that is an operand of the product
    convolves: bool
    padded: str | None
    indices: dict[str, str]  # each index argument, and the table that it picks rows of
    offsets: str | None  # the argument that cuts a grouped product


def compile_body(node: ast.FunctionDef, arguments: list[str], other_names: list[str]) -> Body:
    translator = _Translator(arguments, other_names)
    lines = [f"def _body(_call, *, {', '.join(arguments + other_names)}):"]
    lines += [f"    {line}" for statement in node.body if (line := translator.statement(statement))]
    scope: dict[str, Any] = {"_torch": torch, "_math": math}
    exec("\n".join(lines), scope)
    return Body(
        scope["_body"],
        translator.written,
        translator.product_operand,
        translator.convolves,
        translator.padded,
        translator.indices,
        translator.offsets,
    )


def _input_of(arguments: list[ast.expr], keywords: list[ast.keyword]) -> ast.expr:
    return next(iter([*arguments, *(each.value for each in keywords if each.arg == "input")]), ast.Constant(None))


class _Translator:
    def __init__(self, arguments: list[str], other_names: list[str]) -> None:
        self.origins = {name: name for name in arguments}  # each variable, and the argument that it shows
        self.other_names = other_names
        self.written: str | None = None
        self.product_operand: str | None = None
        self.convolves = False
        self.padded: str | None = None
        self.indices: dict[str, str] = {}
        self.offsets: str | None = None

    def statement(self, node: ast.stmt) -> str | None:
        if isinstance(node, ast.Return) and node.value is not None and self.written is None:
            return f"return {self.expression(node.value)}"
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
        elif isinstance(node, ast.AugAssign):
            target, value = node.target, ast.BinOp(node.target, node.op, node.value)
        else:
            return None  # a docstring, an import, or the return after a write

        text = self.expression(value)
        if isinstance(target, ast.Subscript):
            self.written = ast.unparse(target.value)
            if self._picks_rows(target):
                text = f"_call('scatter', {self.written}, {self.expression(target.slice)}, {text})"
            return f"return {text}"
        origin = self._origin(value)
        self.origins |= {name.id: origin for name in ast.walk(target) if isinstance(name, ast.Name)}
        return f"{ast.unparse(target)} = {text}"

    def expression(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return name if name in self.origins or name in self.other_names else f"_torch.{name}"
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._call(_OPERATORS[type(op)], [left, right], [])
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.expression(operand)
            case ast.UnaryOp(ast.USub(), ast.Constant(value)) if not isinstance(value, bool):
                return ast.unparse(node)
            case ast.UnaryOp(op, operand):
                return self._call(_OPERATORS[type(op)], [operand], [])
            case ast.Attribute(owner, name):
                return self._attribute(owner, name)
            case ast.Tuple(items) | ast.List(items):
                return f"[{', '.join(self.expression(item) for item in items)}]"
            case ast.Subscript(owner, index) if self._origin(index) == _GROUPS:
                return f"_call('by_group', {self.expression(owner)}, {self.expression(index)})"
            case ast.Subscript(owner, index) if self._picks_rows(node):
                return f"_call('gather', {self.expression(owner)}, {self.expression(index)})"
            case ast.Subscript(owner, index):
                indexing = ast.unparse(ast.Subscript(ast.Name("_x"), index))
                return f"_call('view', {self.expression(owner)}, lambda _x: {indexing})"
            case ast.Call():
                return self._function(node)
        return ast.unparse(node)

    def _attribute(self, owner: ast.expr, name: str) -> str:
        if self._is_module(owner):
            return f"_math.{name}" if name in ("pi", "e", "inf") else f"_torch.{name}"
        if name == "shape":
            return f"_call('shape', {self.expression(owner)})"
        if name == "dtype":
            return f"_call('dtype', {ast.unparse(owner)!r})"
        return f"_call('view', {self.expression(owner)}, lambda _x: _x.{'t()' if name == 'T' else name})"

    def _function(self, node: ast.Call) -> str:
        arguments = list(node.args)
        keywords = [keyword for keyword in node.keywords if keyword.arg != "inplace"]
        name = node.func.attr if isinstance(node.func, ast.Attribute) else ast.unparse(node.func)
        if isinstance(node.func, ast.Attribute) and not self._is_module(node.func.value):
            if name in _CONVERSIONS:
                return f"_call('to', {self.expression(node.func.value)}, _torch.{name})"
            if name == "where" and not arguments:
                keywords.append(ast.keyword("input", node.func.value))
            else:
                arguments.insert(1 if name == "where" else 0, node.func.value)
        elif name == "float":
            return "_math.inf" if ast.literal_eval(arguments[0]) == "inf" else "-_math.inf"
        return self._call(name, arguments, keywords)

    def _call(self, name: str, arguments: list[ast.expr], keywords: list[ast.keyword]) -> str:
        if name in ("grouped_mm", "_grouped_mm"):
            named = {each.arg: each.value for each in keywords}
            slots = ("mat_a", "input"), ("mat_b", "mat2"), ("offs",)
            arguments = [*arguments, *(named[key] for slot in slots for key in slot if key in named)]
            offsets = self._origin(arguments[2]) if len(arguments) > 2 else ""
            self.offsets = offsets or self.offsets
            name, arguments, keywords = ("grouped_mm", arguments, []) if offsets else ("matmul", arguments[:2], [])
        if name in _PRODUCTS:
            self.product_operand = self._origin(_input_of(arguments, keywords))
        if name == "pad":
            self.padded = self._origin(_input_of(arguments, keywords))
        if name.startswith("conv"):
            self.convolves = True
            operands = [*arguments[1:3], *(each.value for each in keywords if each.arg in ("weight", "grad_output"))]
            self.product_operand = self._origin(operands[-1] if name.endswith("weight") else operands[0])
            return f"_call('convolve', {name!r}, {self._arguments(arguments, keywords)})"
        return f"_call({name!r}, {self._arguments(arguments, keywords)})"

    def _arguments(self, arguments: list[ast.expr], keywords: list[ast.keyword]) -> str:
        texts = [self.expression(argument) for argument in arguments]
        texts += [f"{keyword.arg}={self.expression(keyword.value)}" for keyword in keywords]
        return ", ".join(texts)

    def _picks_rows(self, node: ast.Subscript) -> bool:
        index = self._origin(node.slice)
        if index:
            self.indices[index] = self._origin(node.value)
        return bool(index)

    def _origin(self, node: ast.expr) -> str:
        """The argument beneath a view."""
        match node:
            case ast.Call(ast.Name("group_index") | ast.Attribute(_, "group_index")):
                return _GROUPS
            case ast.Call(ast.Attribute(owner, name)) if name in _VIEWS and not self._is_module(owner):
                return self._origin(owner)
            case ast.Call(_, arguments, keywords):
                return self._origin(_input_of(arguments, keywords))
            case ast.Attribute(first) | ast.Subscript(first) | ast.UnaryOp(operand=first):
                return self._origin(first)
        return self.origins.get(node.id, "") if isinstance(node, ast.Name) else ""

    def _is_module(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute):
            return node.attr in ("nn", "functional", "special", "grad") and self._is_module(node.value)
        return isinstance(node, ast.Name) and node.id in ("torch", "F", "math", "nn") and node.id not in self.origins
