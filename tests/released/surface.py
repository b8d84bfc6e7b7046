"""What a release offers to programs and scripts. To record a new release: ``python tests/released/surface.py``."""

import argparse
import contextlib
import importlib
import inspect
import json
from pathlib import Path
from unittest import mock

from mmengine.registry import FUNCTIONS

import mmbatch
from mmbatch import registry
from mmbatch.cli import main

MODULES = ['', '.aliases', '.cli', '.collate', '.datasets', '.models', '.ops', '.structures', '.transforms']
REGISTRIES = ['MODELS', 'TRANSFORMS', 'DATASETS', 'METRICS', 'RUNNERS']
TRANSFORM_FOLDERS = ('transforms', 'loading', 'recipes', 'packing')
OVERRIDDEN = ('draw', 'output_size', 'apply')  # The only public methods of a transform, with nn.Module's apply.


def parameters(function):
    """Name, kind and default of each parameter."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def _members(cls):
    for base in cls.__mro__:
        if base.__module__.startswith('mmbatch.'):
            for name in vars(base):
                hidden = name.startswith('_') and not (name.endswith('__') and inspect.isfunction(getattr(cls, name)))
                is_transform = base.__module__.split('.')[1] in TRANSFORM_FOLDERS
                if name == '__init__' or (name in OVERRIDDEN if is_transform else not hidden):
                    yield name, getattr(cls, name)


def names():
    """The parameters of everything that can be imported, by its path. What isn't a function has None."""
    found = {}
    for suffix in MODULES:
        module = importlib.import_module(f'mmbatch{suffix}')
        for name in module.__all__:
            path, value = f'{module.__name__}:{name}', getattr(module, name)
            found[path] = parameters(value) if inspect.isfunction(value) else None
            for member, held in _members(value) if inspect.isclass(value) else ():
                found[f'{path}.{member}'] = parameters(held) if inspect.isroutine(held) else None
    return found


def registered():
    importlib.import_module('mmbatch.datasets')
    found = {name: sorted(getattr(registry, name).module_dict) for name in REGISTRIES}
    ours = [name for name, value in FUNCTIONS.module_dict.items() if value.__module__.startswith('mmbatch.')]
    return {**found, 'FUNCTIONS': sorted(ours)}


def _subcommands(*argv):
    """The parsers of the commands, once the one that ``argv`` names has its arguments."""
    parse = argparse.ArgumentParser.parse_args
    spying = mock.patch.object(argparse.ArgumentParser, 'parse_args', autospec=True, side_effect=parse)
    with spying as spy, contextlib.suppress(SystemExit):
        main([*argv, '--help'])
    return spy.call_args.args[0]._subparsers._group_actions[0].choices


def commands():
    """For each command, the number of values and the default of each argument, by every spelling."""
    return {
        command: {
            spelling: [action.nargs, repr(action.default)]
            for action in _subcommands(command)[command]._actions
            for spelling in action.option_strings or [action.dest]
        }
        for command in _subcommands()
    }


if __name__ == '__main__':
    here = Path(__file__).parent
    configs = sorted(path.stem for path in (here.parents[1] / 'configs').glob('*.py'))
    parts = dict(names=names(), registered=registered(), commands=commands(), configs=dict.fromkeys(configs))
    sections = (
        f'"{part}": {{\n' + ',\n'.join(f' "{key}": {json.dumps(value)}' for key, value in items.items()) + '\n}'
        for part, items in parts.items()
    )
    (here / mmbatch.__version__ / 'surface.json').write_text('{\n' + ',\n'.join(sections) + '\n}\n')
