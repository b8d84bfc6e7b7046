"""Find where a user's hook or dataset may get at the steps of a pipeline, which a conversion replaces.

A hook can reach them only through its Runner. So it is in doubt wherever it uses the loader, or hands the Runner to
other code, for anything but a few plain reads. What it would do there is not analysed.
"""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Collection, Iterator
from types import FunctionType
from typing import Any

from mmengine.hooks import Hook

TRUSTED_HOOKS = 'trusted_hooks'
"""The setting of a config that lists the classes whose code is taken to leave the steps alone."""
# The attributes that lead to the steps of training, and to those of validation.
_TO_TRAINING = ('train_dataloader', 'train_loop', '_train_loop', 'batch_augments', 'hooks', '_hooks')
TO_VALIDATION = ('val_dataloader', 'val_loop', '_val_loop')

# No step lies behind these attributes of a loop, a loader or a dataset.
_HARMLESS = {
    *('_epoch', '_iter', '_max_epochs', '_max_iters'),
    *('epoch', 'iter', 'max_epochs', 'max_iters', 'stop_training', 'val_begin', 'val_interval'),
    *('batch_sampler', 'batch_size', 'num_workers', 'persistent_workers', 'sampler'),
    *('_DataLoader__initialized', '_iterator', '__class__'),
    *('ann_file', 'data_prefix', 'data_root', 'get_cat_ids', 'get_data_info', 'metainfo', 'METAINFO'),
}
_READERS = {'hasattr', 'isinstance', 'len', 'repr', 'str', 'type', 'print', 'print_log', 'debug', 'info', 'warning'}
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


def _name(kind: type) -> str:
    return f'{kind.__module__.partition(".")[0]}.{kind.__name__}'


def trusted_in(settings: Any) -> list[str]:
    """Return the classes that a config trusts to leave the steps alone."""
    names = settings.get(TRUSTED_HOOKS) or []
    return [names] if isinstance(names, str) else list(names)


def _methods(kind: Any) -> Iterator[tuple[str, FunctionType]]:
    """Yield the methods that a class has from others than mmengine, mmbatch and the known stock classes."""
    for base in getattr(kind, '__mro__', ()):
        if _name(base) in _KNOWN or _name(base).startswith(('mmengine.', 'mmbatch.')):
            continue
        for name, member in vars(base).items():
            function = getattr(member, 'fget', None) or getattr(member, '__func__', member)
            if isinstance(function, FunctionType) and name != '__repr__':
                yield name, inspect.unwrap(function)


def has_own_code(kind: Any) -> bool:
    return any(_methods(kind))


def _parse(function: FunctionType) -> ast.AST:
    lines, first = inspect.getsourcelines(function)
    if lines[0][0].isspace():  # A method is indented, and the lines of a string within it may not be.
        lines = ['if True:\n', *lines]
        first -= 1
    return ast.increment_lineno(ast.parse(''.join(lines)), first - 1)


def _runner_names(name: str, function: FunctionType) -> set[str]:
    """Return what a method calls its Runner. In one that the Runner calls, that is the argument after ``self``."""
    parameters = list(inspect.signature(function).parameters)
    is_called = hasattr(Hook, name) and not name.startswith('__')
    return {'runner', *(parameters[:2][-1:] if is_called else ())}


def _passes_on_within(call: Any, kind: Any) -> bool:
    """Whether ``call`` gives the Runner to a method of the same class, which is read in its turn."""
    method = getattr(call, 'func', None)
    owner = getattr(method, 'value', None)
    if getattr(getattr(owner, 'func', owner), 'id', None) not in ('self', 'super'):
        return False
    function = getattr(kind, getattr(method, 'attr', ''), None)
    return inspect.isfunction(function) and 'runner' in inspect.signature(function).parameters


def _is_harmless(attributes: list[str], value: ast.AST, use: Any, switches: bool) -> bool:
    """Whether ``use`` leaves the steps alone. Its ``value`` was reached from a loader through ``attributes``."""
    for attribute in reversed(attributes):
        if attribute in _HARMLESS:
            return True
        if attribute == 'dataset':  # A sampler has one too.
            break
    callee = getattr(use, 'func', None)
    if callee is value:
        return attributes[-1] == 'pipeline' or (switches and attributes[-1] == 'update_skip_type_keys')
    if isinstance(getattr(value, 'ctx', None), ast.Store):
        return switches and attributes[-1] == 'pipeline'
    function = getattr(callee, 'id', None) or getattr(callee, 'attr', None)
    return function in _READERS or isinstance(use, (ast.Compare, ast.FormattedValue))


def _doubtful_lines(tree: ast.AST, kind: Any, runners: set[str], ways: Collection[str], switches: bool) -> list[int]:
    parents: dict[Any, Any] = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    nodes: list[Any] = [node for node in parents if isinstance(node, (ast.Name, ast.Attribute))]
    variables: set[str] = set()  # The names that hold a loop, a loader, a dataset or a part of one.
    lines = []
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
        name = node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) else None
        is_runner = name in runners and not isinstance(parents[node], ast.Attribute)
        is_hooks_own = issubclass(kind, Hook) and getattr(getattr(node, 'value', None), 'id', None) == 'self'
        is_way = getattr(node, 'attr', None) in ways and not is_hooks_own
        if not (is_runner or is_way or name in variables):
            continue
        value = node
        attributes = [getattr(value, 'attr', '')]
        while isinstance(parents[value], (ast.Attribute, ast.IfExp, ast.keyword)):
            value = parents[value]
            attributes.append(getattr(value, 'attr', ''))
        use = parents[value]
        if _is_harmless(attributes, value, use, switches) or (is_runner and _passes_on_within(use, kind)):
            continue
        if isinstance(use, ast.Assign) and all(isinstance(target, ast.Name) for target in use.targets):
            variables.update(target.id for target in use.targets)  # type: ignore[attr-defined]
        else:
            lines.append(node.lineno)
    return lines


def line_in_doubt(kind: Any, ways: Collection[str] = _TO_TRAINING, switches: bool = False) -> str | None:
    """Return ``file:line`` of a place at which the class ``kind`` may get at the steps, or None if there is none.

    Args:
        ways: The attributes that lead to them.
        switches: Let it put another whole pipeline in place, and turn steps off by name.
    """
    for name, function in _methods(kind):
        runners = _runner_names(name, function)
        code = function.__code__
        try:
            lines = _doubtful_lines(_parse(function), kind, runners, ways, switches)
        except (OSError, SyntaxError):  # Without its source, any use is in doubt.
            used = {each.argval for each in dis.get_instructions(code) if isinstance(each.argval, str)}
            is_used = not runners.isdisjoint(used) or not set(ways).isdisjoint(code.co_names)
            lines = [code.co_firstlineno] if is_used else []
        if lines:
            return f'{code.co_filename}:{min(lines)}'
    return None
