"""Write a detector as a stock config and its weights alone."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from .._errors import InputError
from ..convert import assignment
from ._detector import Detector, build_model
from ._ours import NotStock
from ._predictor import dataset_for_testing
from ._stock_config import StockConfig

CONFIG_FILE = 'config.py'
WEIGHTS_FILE = 'weights.pth'


def export(detector: Detector, folder: Path) -> list[str]:
    """Write the two files, and only once the config has built a model that takes the weights. Return the notes."""
    if not detector.classes:
        raise InputError('neither the checkpoint nor the config names the classes. Give the test dataset a metainfo.')
    try:
        stock = StockConfig(detector)
        text = _text_of(stock.settings)
        weights = _weights_for(text, detector)
    except NotStock as reason:
        raise InputError(f'this model needs mmbatch: {reason}.') from None

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        # Plain data, so that torch loads it whether or not it insists on weights_only.
        content = dict(meta=dict(dataset_meta=dict(classes=detector.classes)), state_dict=weights)
        with Path(drafts, WEIGHTS_FILE).open('wb') as file:
            torch.save(content, file)
        Path(drafts, CONFIG_FILE).write_text(text, encoding='utf-8')
        for name in (WEIGHTS_FILE, CONFIG_FILE):
            shutil.move(str(Path(drafts, name)), folder / name)
    return stock.notes


class _Variable(str):
    def __repr__(self) -> str:
        return str(self)


def _text_of(settings: dict[str, Any]) -> str:
    """The test dataset refers to ``test_pipeline``, so that an edit there reaches mmdet and mmdeploy alike."""
    dataset = dataset_for_testing(settings)
    if 'test_pipeline' in settings and dataset['pipeline'] == settings['test_pipeline']:
        dataset['pipeline'] = _Variable('test_pipeline')
    return ''.join(f'{assignment(key, value)}\n' for key, value in settings.items())


def _weights_for(config_text: str, detector: Detector) -> dict[str, Any]:
    try:
        model = build_model(Config.fromstring(config_text, '.py'))
    except Exception as error:  # mmdet's classes refuse arguments with errors of every kind.
        raise NotStock(f"mmdet's own classes refuse its config ({type(error).__name__}: {error})") from error
    model.load_state_dict(detector.model.state_dict())
    return model.state_dict()
