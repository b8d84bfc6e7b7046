"""What mmbatch changes in the packages that it builds on, and when."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.portable

# It notes every attribute of the hosts' modules and classes, and lists after each step those that are other objects.
SCRIPT = """
import json, sys, types
import cv2, mmcv.transforms, mmengine.runner, numpy, PIL.Image, torch

HOSTS = ('cv2', 'mmcv', 'mmengine', 'multiprocessing', 'numpy', 'PIL', 'pkgutil', 'torch')
owners = {name: module for name, module in sys.modules.items() if name.partition('.')[0] in HOSTS}
for name, module in list(owners.items()):
    for value in list(vars(module).values()):
        if issubclass(type(value), type) and value.__module__ == name:
            owners[f'{name}.{value.__name__}'] = value


def attributes():
    return {f'{name}.{key}': value for name, owner in owners.items() for key, value in list(vars(owner).items())}


def changed_by(code):
    before = attributes()
    exec(code, globals())
    after = attributes()
    replaced = {name for name in before if name not in after or after[name] is not before[name]}
    added = {name for name in after.keys() - before.keys() if not isinstance(after[name], types.ModuleType)}
    is_code = lambda value: callable(value) or isinstance(value, (staticmethod, classmethod, property))
    return sorted(name for name in replaced | added if is_code(before.get(name)) or is_code(after.get(name))
                  or isinstance(before.get(name), types.ModuleType))


print(json.dumps([changed_by(code) for code in sys.argv[1:]]))
"""
AT_IMPORT = {
    'mmengine.config.config.Config._get_cfg_path',
    'mmengine.runner.checkpoint.CheckpointLoader.load_checkpoint',
    'mmengine.utils.dl_utils.misc.pkgutil',
}
"""The fourth is the module ``mmcv._ext``, which is no attribute."""
HOOK = 'mmengine.hooks.runtime_info_hook.RuntimeInfoHook'
FOR_RUNS = {f'{HOOK}.before_run', f'{HOOK}.before_train', f'{HOOK}.after_train'}
FOR_LOADERS = {'torch.utils.data.dataloader.DataLoader.__init__'}
PREPROCESSOR = 'mmbatch.BatchPreprocessor()'
FUSED = 'mmbatch.Fused([])'


def changed_by(*steps):
    command = [sys.executable, '-c', SCRIPT, *steps]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], input='', capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return list(map(set, json.loads(result.stdout.splitlines()[-1])))


def test_import_patches_four_things_and_each_part_adds_its_own_once():
    imported, preprocessor, fused, again = changed_by('import mmbatch', PREPROCESSOR, FUSED, f'{PREPROCESSOR}, {FUSED}')
    assert {'mmengine.config.config.Config._get_cfg_path'} <= imported <= AT_IMPORT
    assert preprocessor == FOR_RUNS
    assert fused == FOR_LOADERS
    assert not again


@pytest.mark.slow
def test_the_first_loader_that_has_a_fused_is_marked_as_even():
    """The Fused is built within the very call of ``Runner.build_dataloader`` whose loader it has to learn of."""
    build = """
from mmbatch.transforms._partners import even_batch_size
dataset = dict(type='Numbers', pipeline=[dict(type='mmbatch.Fused', transforms=[])])

@mmengine.DATASETS.register_module()
class Numbers(mmengine.dataset.BaseDataset):
    def load_data_list(self):
        return [dict(number=number) for number in range(6)]

settings = dict(dataset=dataset, batch_size=3, sampler=dict(type='DefaultSampler'))
loader = mmengine.runner.Runner.build_dataloader(settings)
assert even_batch_size(loader.dataset) == 3
"""
    _, built = changed_by('import mmbatch', build)
    assert built >= FOR_RUNS | FOR_LOADERS
