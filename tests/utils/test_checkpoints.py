import functools
import http.server
import os
import pickle
import threading
import zipfile

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner import load_checkpoint
from mmengine.runner.checkpoint import _load_checkpoint
from mmengine.utils import digit_version

import mmbatch  # noqa: F401
from tests.helpers import Call

pytestmark = [
    pytest.mark.quick,
    pytest.mark.skipif(digit_version(torch.__version__)[:2] < (2, 6), reason='torch has no allowlist'),
]


@pytest.fixture(params=['local', 'http'])
def address(request, tmp_path, monkeypatch):
    """The name by which to load ``tmp_path / 'model.pth'``."""
    if request.param == 'local':
        yield str(tmp_path / 'model.pth')
        return
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f'http://127.0.0.1:{server.server_port}/model.pth'
        server.shutdown()


@pytest.mark.parametrize('numpy_core', [b'numpy.core', b'numpy._core'])
def test_what_mmengine_saves_comes_back(address, tmp_path, numpy_core):
    source, target = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    meta = dict(
        seed=np.int64(7),
        lr=np.float32(0.5),
        names=np.array(['a', 'bc']),
        name=np.str_('é'),
        sigmas=np.arange(6, dtype='>f8').reshape(2, 3).T,
        skeleton=ConfigDict(link=dict(id=1)),
    )
    histories = dict(loss=HistoryBuffer([1.0, 3.0], [1, 1]), empty=HistoryBuffer())
    torch.save(dict(state_dict=source.state_dict(), meta=meta, histories=histories), tmp_path / 'saved.pth')
    with zipfile.ZipFile(tmp_path / 'saved.pth') as saved, zipfile.ZipFile(tmp_path / 'model.pth', 'w') as model:
        for name in saved.namelist():
            model.writestr(name, saved.read(name).replace(b'numpy._core', numpy_core))

    loaded = load_checkpoint(target, address)
    assert torch.equal(target.weight, source.weight)
    np.testing.assert_equal(loaded['meta'], meta)
    assert type(loaded['meta']['lr']) is np.float32
    assert loaded['histories']['loss'].statistics('mean') == 2
    assert len(loaded['histories']['empty'].data[0]) == 0


def test_a_call_in_the_file_is_not_made(address, tmp_path):
    torch.save(dict(meta=Call(os.mkdir, str(tmp_path / 'ran'))), tmp_path / 'model.pth')
    with pytest.raises(pickle.UnpicklingError, match=r'model\.pth holds \w+\.mkdir.*If you trust'):
        _load_checkpoint(address)
    assert not (tmp_path / 'ran').exists()


@pytest.mark.parametrize(
    'content',
    [Call(getattr, HistoryBuffer, '__init__'), Call(getattr, 'text', 'min'), np.array([{}], dtype=object)],
    ids=['other attribute', 'other owner', 'object array'],
)
def test_the_allowed_names_serve_only_their_purpose(content, tmp_path):
    torch.save(dict(meta=content), tmp_path / 'model.pth')
    with pytest.raises(pickle.UnpicklingError, match='could run code'):
        _load_checkpoint(str(tmp_path / 'model.pth'))


def test_a_users_own_list_adds_names_and_is_left_as_it_was(tmp_path):
    """The usual way around torch's refusal lists numpy's functions and ``getattr``, which have stand-ins here."""
    torch.save(dict(meta=dict(span=range(3), sigmas=np.ones(2))), tmp_path / 'good.pth')
    torch.save(dict(meta=Call(getattr, HistoryBuffer, '__init__')), tmp_path / 'bad.pth')
    with torch.serialization.safe_globals([range, getattr, np.ndarray, np.dtype, np.ones(1).__reduce__()[0]]):
        listed = set(torch.serialization.get_safe_globals())
        meta = _load_checkpoint(str(tmp_path / 'good.pth'))['meta']
        with pytest.raises(pickle.UnpicklingError, match='could run code'):
            _load_checkpoint(str(tmp_path / 'bad.pth'))
        assert set(torch.serialization.get_safe_globals()) == listed
    assert meta['span'] == range(3)
    assert meta['sigmas'].tolist() == [1, 1]


def test_the_config_text_that_resume_would_execute_is_left_out(tmp_path):
    torch.save(dict(meta=dict(config='print(1)', cfg='a = 1')), tmp_path / 'model.pth')
    assert _load_checkpoint(str(tmp_path / 'model.pth')) == dict(meta=dict(cfg='a = 1'))


@pytest.mark.parametrize('value', ['1', 'true', 'True', 'y', 'YES'])
def test_a_trusted_file_loads_in_full(value, tmp_path, monkeypatch):
    torch.save(dict(meta=range(3)), tmp_path / 'model.pth')
    monkeypatch.setenv('TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD', value)
    assert _load_checkpoint(str(tmp_path / 'model.pth')) == dict(meta=range(3))


def test_torch_load_elsewhere_is_unchanged(tmp_path):
    torch.save(np.zeros(2), path := tmp_path / 'model.pth')
    _load_checkpoint(str(path))
    assert torch.load(path, weights_only=False).shape == (2,)
    with pytest.raises(pickle.UnpicklingError):
        torch.load(path)


@pytest.mark.parametrize('length', [0, 100, 20_000, 200_000])
def test_a_file_cut_short_is_called_damaged(length, tmp_path):
    torch.save(torch.zeros(100_000), path := tmp_path / 'model.pth')
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(pickle.UnpicklingError, match=r'model\.pth is damaged'):
        _load_checkpoint(str(path))
