"""Comparators are Python lambdas in a checklist. A short list of operations is interpreted; nothing is executed."""

import ast
import math
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

MAX_LENGTH = 2_000

_ALLOWED_FUNCTIONS: dict[str, Any] = {
    function.__name__: function
    for function in (abs, all, any, bool, float, int, len, list, max, min, round, set, sorted, str, sum, tuple)
}
_ALLOWED_MODULES = {
    "math": {name: getattr(math, name) for name in ("ceil", "fabs", "floor", "isclose", "isfinite", "isnan", "sqrt")},
    "re": {name: getattr(re, name) for name in ("findall", "fullmatch", "match", "search", "I", "IGNORECASE")},
}
_ALLOWED_METHODS: dict[type, set[str]] = {
    str: {
        *("casefold", "count", "endswith", "find", "index", "lower", "lstrip", "partition", "removeprefix"),
        *("removesuffix", "replace", "rsplit", "rstrip", "split", "startswith", "strip", "title", "upper"),
        *("isalnum", "isalpha", "isdecimal", "isdigit", "islower", "isnumeric", "isspace", "istitle", "isupper"),
    },
    float: {"is_integer"},
    re.Match: {"group"},
    SimpleNamespace: {name for members in _ALLOWED_MODULES.values() for name in members},
}
_ALLOWED_NODES = (
    *(ast.Attribute, ast.BinOp, ast.BoolOp, ast.Call, ast.Compare, ast.Constant, ast.GeneratorExp, ast.IfExp, ast.List),
    *(
        ast.ListComp,
        ast.Name,
        ast.Set,
        ast.Slice,
        ast.Subscript,
        ast.Tuple,
        ast.UnaryOp,
        ast.comprehension,
        ast.keyword,
    ),
    *(ast.boolop, ast.cmpop, ast.expr_context, ast.operator, ast.unaryop),
)


class ComparatorError(ValueError):
    """A comparator is malformed, or does something that is not allowed. It is the checklist's fault."""


def compile_comparator(source: str) -> Callable[[str], bool]:
    """The test that a lambda of one argument stands for. It raises ValueError or the like on text it cannot take."""
    argument, body = _parse_lambda(source)

    def evaluate_comparator(text: str) -> bool:
        import simpleeval

        names = {argument: text} | {name: SimpleNamespace(**members) for name, members in _ALLOWED_MODULES.items()}
        interpreter = simpleeval.EvalWithCompoundTypes(
            functions=dict(_ALLOWED_FUNCTIONS), names=names, allowed_attrs=_ALLOWED_METHODS
        )
        try:
            return bool(interpreter.eval(source, previously_parsed=body))
        except simpleeval.InvalidExpression as error:
            raise ComparatorError(f"the comparator is not allowed: {error}") from None

    return evaluate_comparator


def _parse_lambda(source: str) -> tuple[str, ast.expr]:
    if len(source) > MAX_LENGTH:
        raise ComparatorError(f"a comparator has at most {MAX_LENGTH:,} characters")
    try:
        tree = ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError, ValueError):
        tree = None
    if not isinstance(tree, ast.Lambda) or len(tree.args.args) != 1 or tree.args.defaults:
        raise ComparatorError("a comparator is a lambda of one argument, such as `lambda x: float(x) > 100`")
    argument, nodes = tree.args.args[0].arg, list(ast.walk(tree.body))
    bound_names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id not in {
            argument,
            *bound_names,
            *_ALLOWED_FUNCTIONS,
            *_ALLOWED_MODULES,
        }:
            raise ComparatorError(f"a comparator may not use `{node.id}`")
        if isinstance(node, ast.Attribute) and not any(node.attr in names for names in _ALLOWED_METHODS.values()):
            raise ComparatorError(f"a comparator may not use `.{node.attr}`")
        if not isinstance(node, _ALLOWED_NODES):
            raise ComparatorError(f"a comparator may not use Python's {type(node).__name__}")
    return argument, tree.body
