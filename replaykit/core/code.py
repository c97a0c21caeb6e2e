"""Classes, functions, partials and lambdas as the values of settings."""

import ast
import dis
import hashlib
import inspect
import linecache
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from replaykit.errors import UsageError

MAX_LISTED_ELEMENTS = 16
"""A larger array is described by its digest."""

_CODE_BY_TEXT: dict[str, Code] = {}


class Code:
    """A callable with a description, `text`, that is equal in every process and enters run ids.

    The text has a class's or function's name, a partial's arguments, a lambda's source, and the
    values that a function has captured. `dependencies` is the code that it names, for fingerprints.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.original, self.function = function, _freeze_variables(function)
        self.dependencies: list[Any] = []
        try:
            self.text = _describe(self.function, self.dependencies)
        except RecursionError:
            raise UsageError(f"{function!r} holds a cyclic value, which has no run id") from None
        _CODE_BY_TEXT[self.text] = self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


def to_code(value: Any, base: type) -> Code:
    """`value`, which is a callable or the `text` of one, as Code. No text is executed.

    A text must be that of a setting made in this process, or name a subclass of `base` that is
    already defined, with optional literal arguments: `Name` or `Name(size=4)`.
    """
    if isinstance(value, Code):
        return value
    if callable(value):
        return Code(value)
    if not isinstance(value, str):
        raise UsageError(f"{value!r} is not a class or a function")
    if value in _CODE_BY_TEXT:
        return _CODE_BY_TEXT[value]
    classes = {_get_name(cls): cls for cls in iter_subclasses(base)}
    with suppress(SyntaxError, ValueError, KeyError):
        call = ast.parse(value, mode="eval").body
        if not isinstance(call, ast.Call):
            return Code(classes[value])
        keywords = {str(item.arg): ast.literal_eval(item.value) for item in call.keywords}
        cls = classes[ast.unparse(call.func)]
        return Code(partial(cls, *map(ast.literal_eval, call.args), **keywords))
    raise UsageError(
        f"`{value}` is not defined in this process: check its name, or give the file that "
        "defines it as `study`"
    )


def iter_subclasses(cls: Any) -> Iterator[Any]:
    """The direct and indirect subclasses of `cls` that have been defined."""
    for subclass in cls.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


def _get_name(value: Any) -> str:
    """Without its module, whose name depends on how a user's file was loaded."""
    is_gym_wrapper = str(getattr(value, "__module__", "")).startswith("gymnasium.wrappers.")
    return f"gym.wrappers.{value.__name__}" if is_gym_wrapper else value.__name__


def _freeze_variables(function: Any) -> Any:
    """A copy of `function` that keeps the current values of the variables that describe it."""
    if isinstance(function, partial):
        keywords = {name: _freeze_variables(value) for name, value in function.keywords.items()}
        return partial(
            _freeze_variables(function.func), *map(_freeze_variables, function.args), **keywords
        )
    if not inspect.isfunction(function) or not (function.__closure__ or _is_lambda(function)):
        return function
    copy = FunctionType(
        function.__code__,
        dict(function.__globals__) if _is_lambda(function) else function.__globals__,
        argdefs=function.__defaults__,
        closure=tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ()),
        kwdefaults=function.__kwdefaults__,
    )
    copy.__name__ = function.__name__
    return copy


def _describe(value: Any, dependencies: list[Any]) -> str:
    """`value` as text. The classes, functions and module names in it go to `dependencies`."""
    describe = partial(_describe, dependencies=dependencies)

    def format_call(name: str, arguments: Any, keywords: Mapping[str, Any]) -> str:
        assignments = (f"{key}={describe(item)}" for key, item in sorted(keywords.items()))
        return f"{name}({', '.join([*map(describe, arguments), *assignments])})"

    match value:
        case np.generic():
            return describe(value.item())
        case Enum() | PurePath() | np.dtype():
            return repr(str(value))
        case None | int() | float() | str() | bytes() | range() | slice():
            return repr(value)
        case list():
            return f"[{', '.join(map(describe, value))}]"
        case tuple():
            return f"({', '.join(map(describe, value))}{',' * (len(value) == 1)})"
        case Set():
            return f"{{{', '.join(sorted(map(describe, value)))}}}"
        case Mapping():
            return f"{{{', '.join(f'{describe(k)}: {describe(v)}' for k, v in value.items())}}}"
        case partial():
            return format_call(describe(value.func), value.args, value.keywords)
        case np.ndarray() if value.size > MAX_LISTED_ELEMENTS and not value.dtype.hasobject:
            digest = hashlib.blake2b(value.tobytes(), digest_size=8).hexdigest()
            return f"<{value.dtype}{list(value.shape)} {digest}>"
        case np.ndarray():
            return format_call("array", [value.tolist()], {"dtype": value.dtype})
    if inspect.ismodule(value):
        dependencies.append(value.__name__)
        return value.__name__
    if inspect.ismethod(value):
        return f"{describe(value.__self__)}.{value.__name__}"
    if inspect.isfunction(value):
        return _describe_function(value, dependencies)
    if callable(value) and hasattr(value, "__name__"):
        dependencies.append(value)
        return _get_name(value)
    if hasattr(value, "numpy"):
        return describe(value.numpy(force=True))
    if not getattr(value, "__dict__", None) and not callable(value):
        raise UsageError(
            f"a setting holds a {type(value).__name__}, which has no run id: create it inside "
            "the class or function, from numbers, text or arrays"
        )
    # A Gymnasium space creates its generator when it is first sampled.
    attributes = {k: v for k, v in getattr(value, "__dict__", {}).items() if k != "_np_random"}
    return f"<{format_call(describe(type(value)), (), attributes)}>"


def _describe_function(function: FunctionType, dependencies: list[Any]) -> str:
    code = function.__code__
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    variables = dict(zip(code.co_freevars, cells, strict=True)) | (function.__kwdefaults__ or {})
    names, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
    variables |= dict(zip(reversed(names), reversed(defaults), strict=False))
    if _is_lambda(function):
        text, namespace = _read_lambda_source(code), function.__globals__
        variables |= {name: namespace[name] for name in _iter_globals(code) if name in namespace}
    else:
        text = function.__name__
        dependencies.append(function)
    assignments = []
    for name, value in sorted(variables.items()):
        description = _describe(value, dependencies)
        if not inspect.ismodule(value) and description.rpartition(".")[2] != name:
            assignments.append(f"{name}={description}")
    return f"<{text} with {', '.join(assignments)}>" if assignments else text


def _is_lambda(function: FunctionType) -> bool:
    return function.__code__.co_name == "<lambda>"


def _iter_globals(code: CodeType) -> Iterator[str]:
    """The global names that `code` and the functions nested in it read."""
    yield from (item.argval for item in dis.get_instructions(code) if item.opname == "LOAD_GLOBAL")
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _iter_globals(constant)


def _read_lambda_source(code: CodeType) -> str:
    """The innermost lambda whose body spans all of `code`, as several may share a line."""
    linecache.checkcache(code.co_filename)
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if end_column  # The compiler's own instructions have no extent.
    ]
    with suppress(SyntaxError):
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))))
        for node in reversed(nodes):
            if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
                body = node.body
                start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
                if spans and all(start <= first and last <= end for first, last in spans):
                    return ast.unparse(node)
    raise UsageError(
        f"the source of the lambda at {code.co_filename}:{code.co_firstlineno} cannot be read, so "
        "it has no run id: use a class, a partial or a def"
    )
