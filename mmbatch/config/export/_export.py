"""Write a detector as a stock config and its weights alone."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.registry import DATASETS

from ..._utils import InputError, configs_in, dicts_in, plain_copy, scope_of, short_type_name
from .._detector import Detector, build_model, classes_in_config, dataset_for_testing, loads_labels
from .._edits import RUNNER_KEYS, imports_of, settings_of
from ..convert import Code, assignment
from ..data import use_folder_datasets
from ._ours import NotStock, imports_mmbatch, our_name, refuse_ours
from ._private import TEXTS_FILE, TEXTS_PATH, without_private
from ._stock_parts import (
    StockPreprocessor,
    StockSteps,
    plain_name,
    stock_preprocessor,
    to_stock_datasets,
    to_stock_metrics,
)

_OF_ONE_RUN = ('work_dir', 'load_from', 'resume', 'launcher', 'experiment_name', 'coco_folder', 'runner_type')
# What a config can do without, and the settings that go together.
_OPTIONAL = {
    'Training': ('train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler', 'auto_scale_lr', 'custom_hooks'),
    'Validation': ('val_dataloader', 'val_cfg', 'val_evaluator'),
    'Test-time augmentation': ('tta_model', 'tta_pipeline'),
}
_OUR_COLLATES = ('packed_collate', 'flat_collate')

CONFIG_FILE = 'config.py'
WEIGHTS_FILE = 'weights.pth'


class _StockConfig:
    """The settings of a detector without mmbatch. Raises ``NotStock`` if the model or its test pipeline needs it.

    Attributes:
        notes: What is left out, and what the user has yet to fill in.
    """

    def __init__(self, detector: Detector) -> None:
        self.notes: list[str] = []
        self._classes = detector.classes
        self.settings = _plain_settings(detector)
        self._scope = self.settings.get('default_scope')
        self._imports = [name for name in imports_of(self.settings) if not imports_mmbatch(name)]
        self.settings.pop('custom_imports', None)
        self._steps = StockSteps(self._scope, prefers_yolo_world='yolo_world' in self._imports)
        self._preprocessor = self._replace_preprocessor()
        (self.settings.get('default_hooks') or {}).pop('fast_resume', None)

        optional = {key for keys in _OPTIONAL.values() for key in keys}
        self._convert([key for key in self.settings if key not in optional])
        for part, keys in _OPTIONAL.items():
            self._convert_or_leave_out(part, [key for key in keys if self.settings.get(key)])
        self._finish()

    def _replace_preprocessor(self) -> StockPreprocessor | None:
        if our_name(self.settings['model']) == 'TiledDetector':
            raise NotStock(
                'TiledDetector cuts each image into tiles and merges what it finds, which mmdet does not. Its weights '
                'are those of the plain detector, so you can export them with the config of that'
            )
        stock = None
        for config in list(configs_in(self.settings['model'])):
            if our_name(config) == 'BatchPreprocessor':
                stock = stock_preprocessor(config, self._steps)
                config.clear()
                config.update(stock.config)
        return stock

    def _convert_or_leave_out(self, part: str, keys: list[str]) -> None:
        try:
            if 'train_dataloader' in keys and self._preprocessor and self._preprocessor.why_not_for_training:
                raise NotStock(self._preprocessor.why_not_for_training)
            self._convert(keys)
        except NotStock as reason:
            self.notes.append(f'{part} is left out, as {reason}. To keep it, export with a stock config of the model.')
            for key in keys:
                del self.settings[key]

    def _convert(self, keys: list[str]) -> None:
        settings = self.settings
        for key in keys:
            settings[key] = self._steps.within(settings[key])
        for split in ('train', 'val', 'test'):
            if f'{split}_dataloader' in keys and settings[f'{split}_dataloader']:
                self._convert_loader(settings[f'{split}_dataloader'], split)
        refuse_ours([settings[key] for key in keys], self._scope)

    def _convert_loader(self, loader: dict[str, Any], split: str) -> None:
        to_stock_datasets(loader, split, self._classes)
        if dataset := loader.get('dataset'):
            dataset['type'] = plain_name(dataset['type'], DATASETS, scope_of(dataset, self._scope))
        to_stock_metrics(self.settings.get(f'{split}_evaluator'), loader)
        if self._preprocessor and split != 'train':
            for dataset in configs_in(loader):
                if dataset.get('pipeline'):
                    dataset['pipeline'] = _with_steps(dataset['pipeline'], self._preprocessor.test_steps)

        collate = loader.get('collate_fn')
        if not isinstance(collate, dict):
            return
        collate.pop('_scope_', None)  # The Runner would hand it to the collate.
        if short_type_name(collate) not in _OUR_COLLATES:
            return
        del loader['collate_fn']
        if split == 'train' and self._preprocessor and self._preprocessor.collate:
            loader['collate_fn'] = self._preprocessor.collate
        elif short_type_name(collate) == 'flat_collate':
            stock = 'yolow_collate' if self._steps.prefers_yolo_world else 'yolov5_collate'
            loader['collate_fn'] = {**collate, 'type': stock}

    def _finish(self) -> None:
        self._add_test_pipeline()
        self.settings, notes = without_private(self.settings)
        self.notes += notes
        if self._imports:
            self.settings['custom_imports'] = dict(imports=self._imports)
            self.notes.append(f'It imports {", ".join(self._imports)}, which must be there too.')
        # A base from a package marks its every part with its scope, which says nothing if that is the default one.
        scoped = [part for part in dicts_in(self.settings) if '_scope_' in part]
        if all(part['_scope_'] == self._scope for part in scoped):
            for part in scoped:
                del part['_scope_']

    def _add_test_pipeline(self) -> None:
        """Put the test pipeline at the top of the config, where mmdeploy reads it."""
        dataset = dataset_for_testing(self.settings)
        scope = scope_of(dataset, self._scope)
        own_scope = {} if scope == self._scope else {'_scope_': scope}
        if dataset.get('pipeline'):
            self.settings = {'test_pipeline': [{**own_scope, **step} for step in dataset['pipeline']], **self.settings}


def _plain_settings(detector: Detector) -> dict[str, Any]:
    """Return the settings that a Runner reads, with datasets that have the detector's classes."""
    cfg = detector.cfg
    written = classes_in_config(cfg, 'train') or classes_in_config(cfg, 'test')
    if (cfg.get('coco_folder') or {}).get('override') or (written and written != detector.classes):
        use_folder_datasets(cfg)
        if 'num_test_classes' in cfg.model:
            cfg.model.num_test_classes = len(detector.classes)
    settings = plain_copy(settings_of(cfg), _as_plain_data)
    return {key: settings[key] for key in RUNNER_KEYS if key in settings and key not in _OF_ONE_RUN}


def _as_plain_data(value: Any) -> Any:
    """Return a path as text, and a class or function of a lazy config as the dotted name that a registry takes."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (LazyObject, LazyAttr)):
        value = value.build()
    return f'{value.__module__}.{value.__qualname__}' if hasattr(value, '__qualname__') else value


def _with_steps(pipeline: list[dict[str, Any]], steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return ``pipeline`` with ``steps`` after all that changes the image, and with their ``scale_factor`` packed."""
    if not steps:
        return pipeline
    resizes = [step for step in [*pipeline, *steps] if 'Resize' in short_type_name(step)]
    if len(resizes) > 1 and resizes[-1] in steps:
        raise NotStock(
            "the preprocessor resizes an image that is resized already, and mmdet's Resize forgets the first"
        )
    *first, packer = pipeline
    if 'meta_keys' in packer:
        needed = ['img_shape', 'scale_factor'] if resizes else ['img_shape']
        packer = {**packer, 'meta_keys': tuple(dict.fromkeys([*packer['meta_keys'], *needed]))}
    end = len(first)
    while end and loads_labels(first[end - 1]):
        end -= 1
    return [*first[:end], *steps, *first[end:], packer]


def export(detector: Detector, folder: Path) -> list[str]:
    """Write the files, and only once the config has built a model that takes the weights. Return the notes."""
    if not detector.classes:
        raise InputError('neither the checkpoint nor the config names the classes. Give the test dataset a metainfo.')
    try:
        stock = _StockConfig(detector)
        text = _text_of(stock.settings)
        weights = _weights_for(text, detector)
    except NotStock as reason:
        raise InputError(f'this model needs mmbatch: {reason}.') from None

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        # Plain data, so that torch loads it whether or not it insists on weights_only.
        dataset_meta: dict[str, Any] = dict(classes=detector.classes)
        if detector.texts:
            dataset_meta['texts'] = dict(zip(detector.classes, detector.texts))
            Path(drafts, TEXTS_FILE).write_text(json.dumps(detector.texts), encoding='ascii')
        content = dict(meta=dict(dataset_meta=dataset_meta), state_dict=weights)
        with Path(drafts, WEIGHTS_FILE).open('wb') as file:
            torch.save(content, file)
        Path(drafts, CONFIG_FILE).write_text(text, encoding='utf-8')
        for name in (*([TEXTS_FILE] if detector.texts else []), WEIGHTS_FILE, CONFIG_FILE):
            shutil.move(str(Path(drafts, name)), folder / name)
    return stock.notes


def _text_of(settings: dict[str, Any]) -> str:
    """Return the config's text. The dataset refers to ``test_pipeline``, so that mmdet and mmdeploy share an edit."""
    dataset = dataset_for_testing(settings)
    if 'test_pipeline' in settings and dataset['pipeline'] == settings['test_pipeline']:
        dataset['pipeline'] = Code('test_pipeline')
    for part in dicts_in(settings):
        if part.get('class_text_path') == TEXTS_PATH:  # Any other text is written so that mmengine fills in nothing.
            part['class_text_path'] = Code(f'"{TEXTS_PATH}"')
    return ''.join(f'{assignment(key, value)}\n' for key, value in settings.items())


def _weights_for(config_text: str, detector: Detector) -> dict[str, Any]:
    """Return the weights of the detector, after they have loaded into the model that ``config_text`` builds."""
    try:
        model = build_model(Config.fromstring(config_text, '.py'))
    except Exception as error:  # mmdet's classes refuse arguments with errors of every kind.
        raise NotStock(f"mmdet's own classes refuse its config ({type(error).__name__}: {error})") from error
    model.load_state_dict(detector.model.state_dict())
    return model.state_dict()
