"""The parser imports nothing of the package, so what it repeats of the package must agree."""

import pytest

from mmbatch import bench
from mmbatch.cli._parser import COMMANDS, SUITES, parse
from mmbatch.config import shipped_configs
from mmbatch.config.convert import Options


@pytest.mark.parametrize('command', COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match='0'):
        parse([command, '--help'], '0')
    text = capsys.readouterr().out
    assert text.startswith(f'usage: mmbatch {command}')
    assert command != 'train' or all(name in text for name in shipped_configs())


def test_it_agrees_with_the_package():
    assert set(SUITES) == set(bench.SUITES)
    assert parse(['convert', 'a.py'], '0').cache_size == Options().cache_size


@pytest.mark.parametrize('line', ['a.py b.pth c d -o x', 'a.py -o x b.pth c d', 'a.py b.pth -o x c d'])
def test_a_flag_may_stand_between_the_files(line):
    args = parse(['predict', *line.split()], '0')
    assert (args.config, args.checkpoint, args.images) == ('a.py', 'b.pth', ['c', 'd'])
