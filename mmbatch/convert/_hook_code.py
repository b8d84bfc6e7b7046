"""Find the line at which a hook's code changes a dataset's pipeline. Only its code can tell what it will do.

The code is parsed, and never run. Its text, comments and names count for nothing, and neither does reading a pipeline.
Handing one to a function that is not known here counts as a change.
"""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Iterator, Sequence
from enum import Flag, auto
from types import FunctionType
from typing import Any, NamedTuple

from ..config import origin

_READING_FUNCTIONS = {'len', 'repr', 'str', 'print', 'isinstance', 'type', 'hasattr', 'id', 'bool', 'int', 'float'}
_READING_FUNCTIONS |= {'print_log', 'log', 'debug', 'info', 'warning', 'error', 'format', 'pformat', 'write'}
_READING_METHODS = {'index', 'count', 'startswith', 'endswith', 'keys', '__repr__'}
# What these return still leads to the pipeline that they were given.
_PASSING_FUNCTIONS = {'getattr', 'vars', 'enumerate', 'reversed', 'zip', 'iter', 'next', 'list', 'tuple', 'deepcopy'}
_PASSING_METHODS = {'get', 'items', 'values', 'copy'}


class Change(Flag):
    EDITS = auto()
    """It changes single steps, or their order."""
    REPLACES = auto()
    """It puts another pipeline in place, or hands on a whole one."""
    SKIPS = auto()
    """It tells a ``MultiImageMixDataset`` to leave out steps by name."""
    ANY = EDITS | REPLACES | SKIPS


class _Function(NamedTuple):
    function: Any
    tree: ast.AST | None
    """None if its source is not to be had."""


def _parsed(function: FunctionType) -> _Function:
    try:
        lines, first = inspect.getsourcelines(function)
        if lines[0][0].isspace():  # A method is indented, and the lines of a string within it may not be.
            lines = ['if True:\n', *lines]
            first -= 1
        return _Function(function, ast.increment_lineno(ast.parse(''.join(lines)), first - 1))
    except (OSError, SyntaxError):
        return _Function(function, None)


def _methods(kind: Any, trusted: Sequence[str]) -> Iterator[Any]:
    for base in getattr(kind, '__mro__', ()):
        if origin(base) not in trusted and not origin(base).startswith('mmengine.'):
            for member in vars(base).values():
                yield getattr(member, 'fget', None) or getattr(member, '__func__', member)


def _helpers(caller: _Function) -> Iterator[Any]:
    """The functions of the user's own that ``caller`` names, be it as ``helper`` or as ``module.helper``."""
    package = origin(caller.function).partition('.')[0]
    for node in ast.walk(caller.tree) if caller.tree else ():
        named = None
        if isinstance(node, ast.Name):
            named = caller.function.__globals__.get(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = caller.function.__globals__.get(node.value.id)
            named = vars(module).get(node.attr) if inspect.ismodule(module) else None
        if isinstance(named, FunctionType):
            installed = named.__code__.co_filename.startswith((sys.prefix, sys.base_prefix))
            if not installed or origin(named).partition('.')[0] == package:
                yield named


def _functions(kind: Any, trusted: Sequence[str]) -> list[_Function]:
    found: dict[FunctionType, _Function] = {}
    waiting = [kind, *_methods(kind, trusted)]
    while waiting:
        function = waiting.pop(0)
        if inspect.isfunction(function):
            function = inspect.unwrap(function)
        if isinstance(function, FunctionType) and function not in found:
            found[function] = _parsed(function)
            waiting += _helpers(found[function])
    return list(found.values())


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id in ('self', 'cls')


def _variable(node: ast.AST) -> str | None:
    """The name in ``name`` or in ``self.name``."""
    if isinstance(node, ast.Attribute) and _is_self(node.value):
        return f'self.{node.attr}'
    return node.id if isinstance(node, ast.Name) else None


def _callee(call: ast.Call) -> str:
    return getattr(call.func, 'attr', None) or getattr(call.func, 'id', '')


def _is_the_word(node: ast.AST) -> bool:
    node = node.value if type(node).__name__ == 'Index' else node  # type: ignore[attr-defined]  # Python 3.8
    return isinstance(node, ast.Constant) and node.value == 'pipeline'


def _names_a_pipeline(node: ast.AST) -> bool:
    """Whether it is ``x.pipeline``, ``x['pipeline']`` or ``getattr(x, 'pipeline')``, where x is not the hook."""
    if isinstance(node, ast.Attribute):
        return node.attr == 'pipeline' and not _is_self(node.value)
    if isinstance(node, ast.Subscript):
        return _is_the_word(node.slice)
    return isinstance(node, ast.Call) and _callee(node) in ('getattr', 'get') and any(map(_is_the_word, node.args))


class _Reader:
    """Follows a pipeline through variables. A name that leads to one anywhere is taken to do so everywhere."""

    def __init__(self, trees: Sequence[ast.AST], given: Sequence[str]) -> None:
        self.variables = set(given)
        self.parts: set[str] = set()
        """Those of the variables that may hold steps, and not a whole pipeline."""
        self.functions: set[str] = set()
        """Those that return what leads to a pipeline."""
        nodes = [node for tree in trees for node in ast.walk(tree)]
        known = -1
        while known < self._known():
            known = self._known()
            for node in nodes:
                self._learn(node)

    def _known(self) -> int:
        return len(self.variables) + len(self.parts) + len(self.functions)

    def _learn(self, node: ast.AST) -> None:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                self._bind(target, node.value, self._is_whole(node.value))
        elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)) and node.value is not None:
            self._bind(node.target, node.value, self._is_whole(node.value))
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._bind(node.target, node.iter, whole=False)
        elif isinstance(node, ast.FunctionDef):
            returned = [each.value for each in ast.walk(node) if isinstance(each, (ast.Return, ast.Yield))]
            if any(map(self._leads, returned)):
                self.functions.add(node.name)
                self.variables.add(f'self.{node.name}')  # It may be a property.

    def _bind(self, target: ast.AST, value: ast.AST, whole: bool) -> None:
        if self._leads(value):
            names = {_variable(each) for each in getattr(target, 'elts', [target])}
            self.variables.update(filter(None, names))
            if not whole:
                self.parts.update(filter(None, names))

    def _is_whole(self, node: ast.AST) -> bool:
        name = _variable(node)
        return _names_a_pipeline(node) or (name in self.variables and name not in self.parts)

    def _leads(self, node: ast.AST | None) -> bool:
        """Whether the value of an expression is a pipeline, a part of one, or a collection of those."""
        if node is None or isinstance(node, (ast.JoinedStr, ast.Compare)):
            return False
        if _names_a_pipeline(node) or _variable(node) in self.variables:
            return True
        if isinstance(node, ast.Call):
            name = _callee(node)
            if name in _PASSING_METHODS and self._leads(node.func):
                return True
            return name in self.functions or (name in _PASSING_FUNCTIONS and any(map(self._leads, node.args)))
        if isinstance(node, (ast.Attribute, ast.Subscript)):
            return self._leads(node.value)
        if isinstance(node, (ast.ListComp, ast.GeneratorExp)):
            return self._leads(node.elt)
        return any(map(self._leads, ast.iter_child_nodes(node)))

    def change(self, node: ast.AST) -> Change | None:
        if isinstance(node, ast.Call):
            return self._change_by_call(node)
        if isinstance(node, ast.AugAssign) and self._leads(node.target):
            return Change.EDITS
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            if self._leads(node.value):
                return Change.EDITS
            if _names_a_pipeline(node):
                return Change.REPLACES
            if getattr(node, 'attr', '') == '_skip_type_keys' and not _is_self(node.value):
                return Change.SKIPS
        return None

    def _change_by_call(self, call: ast.Call) -> Change | None:
        name = _callee(call)
        if name == 'update_skip_type_keys':
            return Change.SKIPS
        if name == 'setattr' and any(map(_is_the_word, call.args)):
            return Change.REPLACES
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        if self._leads(owner):
            return None if name in _READING_METHODS or name in _PASSING_METHODS else Change.EDITS
        if name in _READING_FUNCTIONS or name in _PASSING_FUNCTIONS:
            return None
        handed = [each for each in (*call.args, *(keyword.value for keyword in call.keywords)) if self._leads(each)]
        if handed:
            return Change.REPLACES if all(map(self._is_whole, handed)) else Change.EDITS
        # The code of a dataset's own method, such as set_pipeline, is out of sight.
        if owner is not None and not _is_self(owner) and name.endswith('_pipeline'):
            return Change.REPLACES
        return None


def changing_line(kind: Any, sought: Change, given: Sequence[str] = (), trusted: Sequence[str] = ()) -> str | None:
    """Return ``file:line`` of the first such change by the hook class ``kind``, or None if it makes none.

    Args:
        given: Its arguments that are pipelines.
        trusted: Bases whose code is known, each as package and class.
    """
    functions = _functions(kind, trusted)
    reader = _Reader([tree for _, tree in functions if tree], given)
    for function, tree in functions:
        code = function.__code__
        if tree is None:
            lines = [code.co_firstlineno] if 'pipeline' in code.co_names else []
        else:
            changes = [(node, reader.change(node)) for node in ast.walk(tree)]
            lines = [node.lineno for node, change in changes if change and change & sought]  # type: ignore[attr-defined]
        if lines:
            return f'{code.co_filename}:{min(lines)}'
    return None
