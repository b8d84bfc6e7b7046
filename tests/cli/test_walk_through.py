"""The route in ``docs/your-data.md``, with narrow models."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from mmdet.apis import DetInferencer
from mmengine.config import Config

from mmbatch._utils import CLASSES
from mmbatch.cli import main
from tests.pointed import narrowed

PAGE = Path(__file__).parents[2] / 'docs' / 'your-data.md'


@pytest.mark.slow
def test_the_walk_through_runs_as_written(tmp_path, monkeypatch):
    pytest.importorskip('mmyolo')
    monkeypatch.chdir(tmp_path)
    walk = PAGE.read_text('utf-8').partition('\n## The four flags')[0]
    commands, script = (''.join(re.findall(rf'^```{kind}\n(.*?)^```', walk, re.M | re.S)) for kind in ('sh', 'py'))
    for line in commands.replace('\\\n', ' ').splitlines():
        _, command, first, *rest = shlex.split(line)
        assert main([command, first, *rest, *(narrowed(first.replace('-', '_')) if command == 'train' else ())]) == 0, (
            line
        )
    results = json.loads(Path('runs/rtmdet/results.bbox.json').read_text())
    assert results and all(Path('my photos', entry['image_id']).is_file() for entry in results)
    assert len(list(Path('predictions/pictures').iterdir())) == 4

    variables = {}
    exec(script, variables)
    assert variables['model'].dataset_meta['classes'] == CLASSES

    shutil.copy('my photos/images/val/val_0001.png', 'new.png')
    shutil.rmtree('my photos')
    for config in Path('runs').glob('*/*_coco.py'):
        assert not Config.fromfile(config).load_from
        model = Path('models', config.parent.name)
        scope = 'mmyolo' if 'yolo' in config.name else 'mmdet'
        for files in [(config, config.with_name('epoch_2.pth')), (model / 'config.py', model / 'weights.pth')]:
            inferencer = DetInferencer(*map(str, files), 'cpu', scope)
            (found,) = inferencer('new.png')['predictions']
            assert len(found['labels']) == 3 and ('masks' in found) == ('mask' in config.name)
