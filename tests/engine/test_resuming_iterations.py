"""An iteration-based run resumes with stock's next batches, and doesn't load the past ones."""

import pytest
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmbatch.config.convert import Options, make_fast
from tests.recorder import LOAD, PACK, draw, recording_config
from tests.versions import IS_ONEDL

IMAGES = 7


class NoteLoad:
    def __init__(self, path):
        self.path = path

    def __call__(self, results):
        with open(self.path, 'a') as file:
            file.write('.')
        return results


class NoteBatches(Hook):
    def __init__(self):
        self.seen = []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.seen.append((runner.iter, [sample.img_id for sample in data_batch['data_samples']]))


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    return draw(tmp_path_factory.mktemp('data'), IMAGES)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr('mmengine.runner.loops.time', type('Time', (), {'sleep': staticmethod(lambda seconds: None)}))


def resumed(data, folder, loader, start, end, options):
    """The iterations and images of a run from ``start``, and how many samples it loads."""
    folder.mkdir()
    (folder / 'loads').touch()
    steps = [*LOAD, dict(type=NoteLoad, path=str(folder / 'loads')), PACK]
    cfg = recording_config(data, folder, steps, train_cfg=dict(by_epoch=False, max_iters=end), randomness=dict(seed=3))
    cfg.train_dataloader.update(loader)
    if options:
        make_fast(cfg, options)
    runner = Runner.from_cfg(cfg)
    notes = NoteBatches()
    runner.register_hook(notes)
    runner.train_loop._iter = start  # As resume() does.
    runner.train()
    assert runner.iter == end
    return notes.seen, (folder / 'loads').stat().st_size


INFINITE = dict(sampler=dict(type='InfiniteSampler'))
FINITE = dict(sampler=dict(type='DefaultSampler', shuffle=True))


@pytest.mark.parametrize(
    ('loader', 'start'),
    [
        (INFINITE, 41),
        (dict(INFINITE, num_workers=2), 41),
        (dict(INFINITE, num_workers=2), 1),
        (dict(INFINITE, batch_sampler=dict(type='AspectRatioBatchSampler')), 41),
        (FINITE, 40),  # at the end of a pass
        (dict(FINITE, batch_sampler=dict(type='AspectRatioBatchSampler')), 41),
        (dict(FINITE, num_workers=1, persistent_workers=True), 43),
    ],
)
def test_it_goes_on_with_stocks_batches(loader, start, data, tmp_path):
    expected, stock_loads = resumed(data, tmp_path / 'stock', loader, start, start + 5, None)
    seen, loads = resumed(data, tmp_path / 'fast', loader, start, start + 5, Options('workers'))
    assert seen == expected and seen[0][0] == start
    assert loads <= 30 and (start == 1 or IS_ONEDL or stock_loads > 70)


def test_a_run_that_has_ended_loads_nothing(data, tmp_path):
    assert resumed(data, tmp_path / 'fast', INFINITE, 9, 9, Options('workers')) == ([], 0)


@pytest.mark.skipif(IS_ONEDL, reason='its own loop loads no past batch either')
def test_it_can_be_kept(data, tmp_path):
    assert resumed(data, tmp_path / 'fast', INFINITE, 9, 10, Options('workers', keep=('resuming',)))[1] == 20
