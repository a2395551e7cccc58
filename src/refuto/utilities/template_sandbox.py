"""The templates in a witness's steps: a subset of Jinja that is bounded in time and size, since anyone may write one.

Jinja's sandbox keeps a template away from Python's internals, but not from looping or allocating for ever. So only
listed syntax, filters and methods are allowed, and every expression pays for the size of its value from a budget.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_SOURCE_LENGTH = 100_000
MAX_VALUE_SIZE = 1_000_000
"""The most characters or items in any one value, and in the result."""
_EVALUATION_BUDGET = 10_000_000
_EXPRESSION_COST = 100
_MAX_INTEGER_BITS = 256

_ALLOWED_FILTERS = """abs capitalize count d default e escape first float format int items join last length list lower map max
    min reject rejectattr replace reverse round select selectattr sort string sum title trim unique upper urlencode
    wordcount"""
_ALLOWED_METHODS = """capitalize casefold count endswith find format get index isalnum isalpha isdigit islower isupper items
    join keys lower lstrip partition removeprefix removesuffix replace rpartition rsplit rstrip split splitlines
    startswith strip swapcase title upper values zfill"""
_ALLOWED_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)

_remaining_budget: ContextVar[int] = ContextVar("budget")


class TemplateError(ValueError):
    """A template is malformed, fails on these values, or is past a limit."""


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def find_template_variables(source: str) -> frozenset[str]:
    """The names that a template needs."""
    return _compile_template(source)[1] if is_template(source) else frozenset()


def render_template(source: str, values: Mapping[str, object]) -> str:
    if not is_template(source):
        return source
    template = _compile_template(source)[0]
    _remaining_budget.set(_EVALUATION_BUDGET)
    chunks, size = [], 0
    try:
        for chunk in template.generate(values):
            _check_size(size := size + len(chunk))
            chunks.append(chunk)
    except (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise TemplateError(f"the template {source[:80]!r} failed: {error}") from None
    return "".join(chunks)


@lru_cache(maxsize=1024)
def _compile_template(source: str) -> tuple[jinja2.Template, frozenset[str]]:
    if len(source) > MAX_SOURCE_LENGTH:
        raise TemplateError(f"a template may have at most {MAX_SOURCE_LENGTH:,} characters")
    try:
        tree = _MeteringTransformer().visit(_get_environment().parse(source)).set_environment(_get_environment())
        return _get_environment().from_string(tree), frozenset(meta.find_undeclared_variables(tree))
    except (jinja2.TemplateError, RecursionError, SyntaxError, ValueError) as error:
        raise TemplateError(f"{source[:80]!r} is not a valid template: {error}") from None


class _MeteringTransformer(NodeTransformer):
    """Refuses statements that could recurse, and makes every expression pay."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if isinstance(node, nodes.Stmt) and (
            not isinstance(node, _ALLOWED_STATEMENTS) or getattr(node, "recursive", False)
        ):
            raise ValueError("only `if`, `for` and `set` statements are allowed")
        node = super().generic_visit(node)
        if not isinstance(node, nodes.Expr) or isinstance(node, nodes.Slice) or getattr(node, "ctx", "load") != "load":
            return node
        return nodes.Filter(node, "metered", [], [], None, None, lineno=node.lineno)


def _measure_size(value: object) -> int:
    if isinstance(value, str | range):
        return len(value)
    if isinstance(value, dict):
        return _measure_size(list(value.items()))
    if isinstance(value, list | tuple):
        return sum(10 + _measure_size(item) for item in value)
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        raise ValueError("a number is too large")
    return 1


def _check_size(size: float) -> None:
    if size > MAX_VALUE_SIZE:
        raise ValueError(f"a value would have more than {MAX_VALUE_SIZE:,} characters or items")


def _consume_budget(value: object) -> object:
    if isinstance(value, Iterator) and not isinstance(value, LoopContext):
        value = list(value)
    _check_size(size := _measure_size(value))
    _remaining_budget.set(_remaining_budget.get() - size * (10 if isinstance(value, range) else 1) - _EXPRESSION_COST)
    if _remaining_budget.get() < 0:
        raise ValueError("it does too much work")
    return value


def _check_estimated_size(operation: str, arguments: Sequence[Any]) -> None:
    """Refuse an operation whose result could be huge, before it is allocated."""
    sizes = sorted(map(_measure_size, arguments))
    numbers = [abs(argument) for argument in arguments if isinstance(argument, int)]
    if operation in ("replace", "join") and len(sizes) > 1:
        _check_size(sizes[-1] * sizes[-2] / 10)
    elif operation == "zfill" or (
        operation == "*" and any(isinstance(operand, str | list | tuple) for operand in arguments)
    ):
        _check_size(sizes[-1] * max(numbers, default=1))
    elif operation in ("round", "**") and any(
        isinstance(operand, int) and abs(operand) > _MAX_INTEGER_BITS for operand in arguments[1:]
    ):
        raise ValueError("a number is too large")
    elif operation in ("format", "%") and isinstance(format_string := arguments[0], str):
        if re.search(r"%(\([^)]*\))?[-+ #\d.]*(\*|\d{4})|:[^{}]*(\{|\d{4})[^{}]*\}", format_string):
            raise ValueError("a format's width must be written out and below 1000")
        _check_size((format_string.count("%") + format_string.count("{")) * (sizes[-1] + 1000) / 10)


def _wrap_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    has_context_argument = hasattr(function, "jinja_pass_arg")

    @wraps(function)
    def call_filter(*args: Any, **kwargs: Any) -> object:
        _check_estimated_size(name, [*args[has_context_argument:], *kwargs.values()])
        return _consume_budget(function(*args, **kwargs))

    return call_filter


class _BoundedEnvironment(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, LoopContext):
            return not attr.startswith("_") and not callable(value)
        return attr in _ALLOWED_METHODS.split()

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        wrapper = super().wrap_str_format(value)
        if wrapper is not None:
            wrapper.__self__ = value.__self__  # type: ignore[attr-defined]
        return wrapper

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _check_estimated_size(
            getattr(function, "__name__", ""), [getattr(function, "__self__", ""), *args, *kwargs.values()]
        )
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        _check_estimated_size(operator, [left, right])
        return super().call_binop(context, operator, left, right)


@cache
def _get_environment() -> _BoundedEnvironment:
    # A CSS id after a brace is not a comment, so comments get delimiters that nobody types.
    environment = _BoundedEnvironment(
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        optimized=False,
        comment_start_string="\0{",
        comment_end_string="}\0",
    )
    environment.globals = {"range": environment.globals["range"]}
    environment.filters = {name: _wrap_filter(name, environment.filters[name]) for name in _ALLOWED_FILTERS.split()}
    environment.filters["metered"] = jinja2.pass_context(lambda _, value: _consume_budget(value))
    return environment
