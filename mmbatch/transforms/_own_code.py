"""Find where a user's hook or dataset may get at the steps of a pipeline, which a conversion replaces.

A hook can reach them only through its Runner. So the search follows the Runner, the loop, the loader and the dataset
through the hook's variables and into the functions that it calls. Any use of them counts, but for a few plain reads.
What the code would do with the steps is not analysed.
"""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Collection, Iterator
from types import FunctionType
from typing import Any, Tuple

from mmengine.hooks import Hook

from .._utils import qualified_name

TRUSTED_HOOKS = 'trusted_hooks'
"""The setting of a config that lists the classes whose code is taken to leave the steps alone."""
# The attributes that lead to the steps of training, and to those of validation.
_TO_TRAINING = (
    *('train_dataloader', 'train_loop', '_train_loop', 'batch_augments'),
    *('hooks', '_hooks'),
    *('switch_pipeline', 'switch_epoch', 'new_train_pipeline_cfg', 'num_last_epochs', 'skip_type_keys'),
)
TO_VALIDATION = ('val_dataloader', 'val_loop', '_val_loop')

# No step lies behind these attributes of a loop, a loader or a dataset.
_HARMLESS = {
    *('_epoch', '_iter', '_max_epochs', '_max_iters'),
    *('epoch', 'iter', 'max_epochs', 'max_iters', 'stop_training', 'val_begin', 'val_interval'),
    *('dynamic_intervals', 'dynamic_milestones', 'evaluator', 'fp16', 'run'),
    *('batch_sampler', 'batch_size', 'drop_last', 'num_workers', 'pin_memory', 'persistent_workers', 'sampler'),
    *('_DataLoader__initialized', '_iterator', '__class__'),
    *('ann_file', 'data_prefix', 'data_root', 'get_cat_ids', 'get_data_info', 'metainfo', 'METAINFO'),
    *('cat2label', 'cat_ids', 'data_list', 'full_init'),
}
_READERS = {
    *('hasattr', 'id', 'isinstance', 'len', 'repr', 'str', 'type'),
    *('format', 'print', 'print_log', 'debug', 'info', 'warning', 'get_log_after_epoch', 'get_log_after_iter'),
}
_TESTS = (ast.Compare, ast.If, ast.UnaryOp, ast.Assert, ast.FormattedValue)
# The items of these are batches, samples and hooks, which have no steps or show them by an attribute above.
_COLLECTIONS = ('train_dataloader', 'val_dataloader', 'dataloader', 'dataset', 'hooks', '_hooks')
_ITERATORS = ('enumerate', 'islice', 'iter', 'list', 'next', 'tqdm', 'zip')
_RUNNER = ('runner',)
_Path = Tuple[str, ...]
"""The attributes by which a value was reached, such as ``('train_dataloader', 'dataset')``."""
_KNOWN = {
    # Stock classes that put a whole pipeline in place, or turn steps off by name, which the converter allows for.
    'mmdet.MultiImageMixDataset',
    'mmdet.PipelineSwitchHook',
    'mmdet.YOLOXModeSwitchHook',
    'mmpose.YOLOXPoseModeSwitchHook',
    'mmpretrain.SwitchRecipeHook',
    'mmseg.MultiImageMixDataset',
    'mmyolo.YOLOXModeSwitchHook',
    # Stock hooks that read the dataset or run the loader.
    'mmpretrain.ClassNumCheckHook',
    'mmpretrain.EMAHook',
    'mmpretrain.PreciseBNHook',
    'mmpretrain.SetAdaptiveMarginsHook',
}


def trusted_in(settings: Any) -> list[str]:
    """Return the classes that a config trusts to leave the steps alone."""
    names = settings.get(TRUSTED_HOOKS) or []
    return [names] if isinstance(names, str) else list(names)


def _methods(kind: Any) -> Iterator[tuple[str, FunctionType]]:
    """Yield the methods that a class has from others than mmengine, mmbatch and the known stock classes."""
    for base in getattr(kind, '__mro__', ()):
        if qualified_name(base) in _KNOWN or qualified_name(base).startswith(('mmengine.', 'mmbatch.')):
            continue
        for name, member in vars(base).items():
            function = getattr(member, 'fget', None) or getattr(member, '__func__', member)
            if isinstance(function, FunctionType) and name != '__repr__':
                yield name, inspect.unwrap(function)


def has_own_code(kind: Any) -> bool:
    """Tell whether a class has methods from others than mmengine, mmbatch and the known stock classes."""
    return any(_methods(kind))


class _KeysAsAttributes(ast.NodeTransformer):
    """Rewrites ``x['a']``, ``x.get('a')`` and ``getattr(x, 'a')`` as ``x.a``."""

    def visit(self, node: Any) -> Any:
        node = self.generic_visit(node)
        if isinstance(node, ast.Subscript):
            value = node.value
            key: Any = node.slice
            key = key.value if type(key).__name__ == 'Index' else key  # Python 3.8 wraps it.
        elif _called_name(node) == 'getattr' and len(node.args) > 1:
            value, key = node.args[:2]
        elif _called_name(node) == 'get' and isinstance(node.func, ast.Attribute) and node.args:
            value = node.func.value
            key = node.args[0]
        else:
            return node
        has_plain_default = not isinstance(node, ast.Call) or not any(map(_has_names, node.args[-1:]))
        if not (isinstance(key, ast.Constant) and isinstance(key.value, str) and has_plain_default):
            return node
        return ast.copy_location(ast.Attribute(value, key.value, getattr(node, 'ctx', ast.Load())), node)


def _has_names(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Name) for each in ast.walk(node))


def _called_name(node: Any) -> str | None:
    """Return the last name of what ``node`` calls, or None if it is no call."""
    callee = getattr(node, 'func', None)
    return getattr(callee, 'id', None) or getattr(callee, 'attr', None)


def _variable(node: Any) -> str | None:
    """Return the name of a variable, be it a local one or an attribute of ``self``. Any other node gives None."""
    if isinstance(node, ast.Attribute) and getattr(node.value, 'id', None) == 'self':
        return f'self.{node.attr}'
    return getattr(node, 'id', None)


def _parse(function: FunctionType) -> ast.AST:
    lines, first = inspect.getsourcelines(function)
    if lines[0][0].isspace():  # A method is indented, and the lines of a string within it may not be.
        lines = ['if True:\n', *lines]
        first -= 1
    tree = ast.increment_lineno(ast.parse(''.join(lines)), first - 1)
    return _KeysAsAttributes().visit(tree)


def _runners(name: str, function: FunctionType) -> dict[str, _Path]:
    """Return what a method calls its Runner. In one that the Runner calls, that is the argument after ``self``."""
    parameters = list(inspect.signature(function).parameters)
    is_called = hasattr(Hook, name) and not name.startswith('__')
    return dict.fromkeys(['runner', *(parameters[:2][-1:] if is_called else ())], _RUNNER)


class _Search:
    """Reads the methods of the class ``kind``, and the functions to which they hand something that leads to steps."""

    def __init__(self, kind: Any, ways: Collection[str], switches: bool) -> None:
        self._kind = kind
        self._ways = ways
        self._switches = switches
        self._followed: set[tuple[FunctionType, str, str]] = set()
        self._stored: dict[str, _Path] = {}  # What the methods keep in attributes of self.

    def first_place(self) -> str | None:
        known = len(self._stored)
        self._followed.clear()
        for name, function in _methods(self._kind):
            lines = self._lines(function, _runners(name, function))
            if lines:
                return f'{function.__code__.co_filename}:{min(lines)}'
        # A method may use what a later one has stored.
        return self.first_place() if len(self._stored) > known else None

    def _lines(self, function: FunctionType, arguments: dict[str, _Path]) -> list[int]:
        """Return the lines at which ``function`` may get at the steps, given what some of its arguments are."""
        try:
            tree = _parse(function)
        except (OSError, SyntaxError):  # Without its source, any use counts.
            code = function.__code__
            used = {each.argval for each in dis.get_instructions(code) if isinstance(each.argval, str)}
            stored = (name.partition('.')[2] for name in self._stored)
            is_used = not used.isdisjoint(arguments) or not {*self._ways, *stored}.isdisjoint(code.co_names)
            return [code.co_firstlineno] if is_used else []

        parents: dict[Any, Any] = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        nodes: list[Any] = [node for node in parents if isinstance(node, (ast.Name, ast.Attribute))]
        variables = {**self._stored, **arguments}
        lines = []
        for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
            path = self._start(node, variables)
            value = node
            while path and isinstance(parents[value], (ast.Attribute, ast.IfExp, ast.BoolOp, ast.keyword)):
                value = parents[value]
                if isinstance(value, ast.Attribute):
                    # Of the Runner's attributes, those that lead to steps are found by their own names.
                    path = () if path == _RUNNER else (*path, value.attr)
            use = parents[value]
            if not path or self._only_reads(path, value, use) or self._assigns(path, use, variables):
                continue
            if not self._is_safely_passed(path, value, use, function):
                lines.append(node.lineno)
        return lines

    def _start(self, node: Any, variables: dict[str, _Path]) -> _Path:
        """Return the path of a node that leads to steps by its own name. Any other node gives an empty one."""
        name = _variable(node)
        if name in variables and isinstance(node.ctx, ast.Load):
            return variables[name]
        is_hooks_own = name is not None and issubclass(self._kind, Hook)
        return (node.attr,) if getattr(node, 'attr', None) in self._ways and not is_hooks_own else ()

    def _only_reads(self, path: _Path, value: Any, use: Any) -> bool:
        """Tell whether ``use``, in which ``value`` stands, leaves the steps alone."""
        for attribute in reversed(path):
            if attribute in _HARMLESS:
                return True
            if attribute == 'dataset':  # A sampler has one too.
                break
        if getattr(use, 'func', None) is value:
            return path[-1] == 'pipeline' or (self._switches and path[-1] == 'update_skip_type_keys')
        if isinstance(getattr(value, 'ctx', None), ast.Store):
            return self._switches and path[-1] == 'pipeline'
        is_indexed = isinstance(use, ast.Subscript) and isinstance(use.ctx, ast.Load)
        is_iterated = getattr(use, 'iter', None) is value or _called_name(use) in _ITERATORS
        if path[-1] in _COLLECTIONS and (is_indexed or is_iterated):
            return True
        return _called_name(use) in _READERS or isinstance(use, _TESTS)

    def _assigns(self, path: _Path, use: Any, variables: dict[str, _Path]) -> bool:
        """Tell whether ``use`` only puts a value into variables, and follow those from now on."""
        targets = [use.target] if isinstance(use, ast.AnnAssign) else getattr(use, 'targets', ())
        names = [_variable(target) or '' for target in targets]
        stored = [name for name in names if name.startswith('self.')]
        # Other code can read an attribute, so the steps themselves mustn't be kept in one.
        may_be_stored = path[-1] in (*_RUNNER, *_COLLECTIONS)
        if isinstance(use, ast.Delete) or not names or not all(names) or (stored and not may_be_stored):
            return False
        for name in names:
            # A variable that has stood for two things counts as the one that allows least.
            variables[name] = path if variables.get(name, path)[-1] == path[-1] else ('unknown',)
        self._stored.update({name: variables[name] for name in stored})
        return True

    def _is_safely_passed(self, path: _Path, value: Any, call: Any, caller: FunctionType) -> bool:
        """Tell whether ``call`` hands ``value`` to functions that can be read, and that leave the steps alone."""
        if not isinstance(call, ast.Call) or call.func is value:
            return False
        functions = self._callees(call.func, caller)
        return bool(functions) and all(self._is_safe_in(function, path, value, call) for function in functions)

    def _callees(self, callee: Any, caller: FunctionType) -> list[FunctionType]:
        """Return the functions that ``callee`` may stand for, or none if that can't be told."""
        names: list[str] = []
        while isinstance(callee, ast.Attribute):
            names.insert(0, callee.attr)
            callee = callee.value
        first = getattr(callee, 'id', None) or _called_name(callee)
        if first in ('self', 'super'):
            owners = list(self._kind.__mro__)
        else:
            is_global = isinstance(callee, ast.Name) and first not in caller.__code__.co_varnames
            owners = [caller.__globals__.get(callee.id)] if is_global else []
        for name in names:
            owners = [getattr(owner, name) for owner in owners if hasattr(owner, name)]
        return [inspect.unwrap(owner) for owner in owners] if all(map(inspect.isfunction, owners)) else []

    def _is_safe_in(self, function: FunctionType, path: _Path, value: Any, call: ast.Call) -> bool:
        if path == _RUNNER and qualified_name(function).startswith('mmengine.'):
            return True
        parameters = [name for name in inspect.signature(function).parameters if name != 'self']
        arguments = [each for each in call.args if _variable(each) != 'self']
        name = getattr(value, 'arg', None) or dict(zip(arguments, parameters)).get(value)
        code = function.__code__
        is_named = name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        if name is None or not is_named or any(isinstance(each, ast.Starred) for each in arguments):
            return False
        if (function, name, path[-1]) in self._followed:
            return True
        self._followed.add((function, name, path[-1]))
        return not self._lines(function, {name: path})


def find_step_access(kind: Any, ways: Collection[str] = _TO_TRAINING, switches: bool = False) -> str | None:
    """Return ``file:line`` of a place at which the class ``kind`` may get at the steps, or None if there is none.

    Args:
        ways: The attributes that lead to the steps.
        switches: Let the class put another whole pipeline in place, and turn steps off by name.
    """
    return _Search(kind, ways, switches).first_place()
