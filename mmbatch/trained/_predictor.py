"""Run a detector on image files, through its test pipeline."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate

from .._errors import InputError
from ..config import label, short_label
from ..ops import fit_masks
from ._detections import Detections
from ._detector import Detector
from ._stock_steps import loads_labels

_VIDEOS = ('.mp4', '.m4v', '.mov', '.avi', '.mkv', '.webm', '.wmv', '.flv', '.mpg', '.mpeg', '.mts', '.ts', '.3gp')


class Unreadable(Exception):
    """Why a file gives the model no image."""


class Prediction(NamedTuple):
    image: np.ndarray
    """As the pipeline loaded it, which may be smaller than the file."""
    size: tuple[int, int]
    """The file's (h, w), in which the detections are."""
    detections: Detections


class Predictor:
    """It takes one image at a time, so that no result depends on how a neighbour pads the batch."""

    def __init__(self, detector: Detector, device: torch.device, score_thr: float) -> None:
        load, *rest = _test_steps(detector)
        self._load = Compose([load])
        self._rest = Compose(rest)
        self._model: Any = detector.model.to(device)
        self._classes = detector.classes
        self._score_thr = score_thr

    @torch.no_grad()
    def __call__(self, path: str) -> Prediction:
        if Path(path).suffix.lower() in _VIDEOS:
            raise Unreadable("videos aren't read. Save its frames as images, as with ffmpeg -i VIDEO frames/%06d.jpg")
        # A grounding model is prompted with its classes.
        results = dict(img_path=path, img_id=0, instances=[], text=self._classes, custom_entities=True)
        try:
            loaded = self._load(results)
        except OSError as error:
            raise Unreadable(error.strerror or 'it is damaged, or no image') from error
        except Exception as error:  # Each decoder has errors of its own.
            raise Unreadable('it is damaged, or in a format that the decoder lacks') from error
        if loaded is None:
            raise Unreadable('it is damaged, or no image')

        image = np.array(loaded['img'])  # A later step may change it in place.
        height, width = loaded['ori_shape'][:2]
        try:
            prepared = self._rest(loaded)
        except Exception as error:  # As for an image so thin that it is resized to nothing.
            reason = f'{type(error).__name__}: {error}'.partition('\n')[0]
            raise Unreadable(f'the test pipeline fails on its {width}x{height} pixels ({reason})') from error
        (sample,) = self._model.test_step(pseudo_collate([prepared]))
        if 'pred_instances' not in sample:
            raise InputError(
                'this model predicts no objects, but only a map of the image. Use mmbatch test --show-dir.'
            )
        found = sample.pred_instances
        if isinstance(found.get('masks'), torch.Tensor):
            found.masks = fit_masks(found.masks, (height, width), name=path)
        detections = Detections.of(found, self._classes, self._score_thr)
        return Prediction(image, (height, width), detections.inside((height, width)))


def dataset_for_testing(settings: Any) -> dict[str, Any]:
    """The one whose pipeline prepares an image for the model. Empty if the config has none."""
    dataset = (settings.get('test_dataloader') or settings.get('val_dataloader') or {}).get('dataset') or {}
    while not dataset.get('pipeline') and ('dataset' in dataset or 'datasets' in dataset):
        dataset = dataset.get('dataset') or dataset['datasets'][0]
    return dataset


def _test_steps(detector: Detector) -> list[Any]:
    """Without those that load labels."""
    cfg = detector.cfg
    steps = [step for step in dataset_for_testing(cfg).get('pipeline') or () if not loads_labels(step)]
    if not steps:
        raise InputError(f'{cfg.filename} has no test_dataloader with a pipeline, which says how to prepare an image.')
    if not short_label(steps[0]).startswith('Load'):
        raise InputError(f'the test pipeline must begin by loading the image, but begins with {label(steps[0])}.')
    return steps
