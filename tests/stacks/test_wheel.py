"""The wheel that is built from the source distribution has the whole package, and works without the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
LOAD_SHIPPED_CONFIG = """
import mmbatch.cli
from mmbatch.config import load_config

print(mmbatch.__file__)
print(load_config('rtmdet_recipe').model.data_preprocessor.type)
"""


@pytest.fixture(scope='module')
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp('wheel')
    # The build runs on a copy, since setuptools would add what an earlier build has left in the checkout.
    leftovers = shutil.ignore_patterns('__pycache__')
    source = folder / 'source'
    source.mkdir()
    for name in ('mmbatch', 'configs', 'tests', 'tools'):
        shutil.copytree(ROOT / name, source / name, ignore=leftovers)
    for path in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(path, source)
    subprocess.run([sys.executable, '-m', 'build', '--no-isolation', '--outdir', folder, source], check=True)
    (path,) = folder.glob('*.whl')
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_it_has_every_module_and_shipped_config_and_nothing_else(wheel):
    modules = {path.relative_to(ROOT).as_posix() for path in (ROOT / 'mmbatch').rglob('*.py')}
    configs = {f'mmbatch/configs/{path.name}' for path in (ROOT / 'configs').glob('*.py')}
    assert modules and configs
    files = {name for name in wheel.namelist() if '.dist-info/' not in name}
    assert files == {*modules, *configs, 'mmbatch/py.typed', '_mmbatch_script.py'}


def test_it_finds_its_shipped_configs(wheel, tmp_path):
    installed = tmp_path / 'installed'
    wheel.extractall(installed)
    environment = {**os.environ, 'PYTHONPATH': str(installed)}
    output = subprocess.check_output(
        [sys.executable, '-c', LOAD_SHIPPED_CONFIG], cwd=tmp_path, env=environment, text=True
    )
    assert output.splitlines()[-2:] == [str(installed / 'mmbatch' / '__init__.py'), 'mmbatch.BatchPreprocessor']
