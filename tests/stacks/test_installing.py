"""What is installed, and how the command starts."""

import configparser
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mmbatch.cli import main

pytestmark = pytest.mark.portable

ROOT = Path(__file__).parents[2]
# Each is published under several names, which overwrite each other's files.
HOSTS = re.compile('mmengine|mmcv|mmdet|opencv')


@pytest.mark.parametrize(
    ('section', 'key'),
    [('options', 'install_requires'), ('options.extras_require', 'fast')],
)
def test_no_requirement_makes_pip_replace_what_is_installed(section, key):
    setup = configparser.ConfigParser()
    setup.read(ROOT / 'setup.cfg')
    requirements = setup[section][key].split()
    assert requirements
    for requirement in requirements:
        assert re.fullmatch(r'[\w-]+', requirement), 'a version would make pip replace another'
        assert not HOSTS.search(requirement)


HELP = """
import sys
import _mmbatch_script

_mmbatch_script.version = lambda name: '0'  # The checkout needn't be installed.
try:
    _mmbatch_script.main()
finally:
    print(sorted({'mmbatch', 'numpy', 'torch'} & set(sys.modules)))
"""


def test_help_imports_no_library():
    result = subprocess.run([sys.executable, '-c', HELP, '--help'], cwd=ROOT, input='', capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 'Train a detector.' in result.stdout
    assert result.stdout.splitlines()[-1] == '[]'


def test_custom_imports_finds_a_module_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, 'path', [folder for folder in sys.path if folder not in ('', '.')])
    before = sys.path.copy()
    Path('my_own_steps.py').write_text('')
    Path('mine.py').write_text(
        "_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'\ncustom_imports = dict(imports=['my_own_steps'])"
    )
    assert main(['convert', 'mine.py', '--to', 'workers']) == 0
    assert sys.modules.pop('my_own_steps')
    assert sys.path == before


def test_a_path_that_the_output_cannot_encode_is_escaped(tmp_path, monkeypatch):
    """As on Windows, when the output is piped."""
    output = io.BytesIO()
    monkeypatch.setattr(sys, 'stdout', io.TextIOWrapper(output, 'cp1252', write_through=True))
    assert main(['draw', str(tmp_path / '照片'), '--size', '64', '--images', '1']) == 0
    assert rb'\u7167\u7247' in output.getvalue()


def test_the_benchmarks_say_that_they_need_linux(monkeypatch, capsys):
    monkeypatch.setattr('mmbatch.cli._bench.sys', type('Windows', (), {'platform': 'win32'}))
    assert main(['bench']) == 1
    assert 'needs Linux' in capsys.readouterr().err
