"""Run a detector on image files, and give what it finds as arrays and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from pycocotools import mask as run_length

from .._utils import InputError, short_type_name, type_name, without
from ..config import TEXT_STEPS, Detector, dataset_for_testing, loads_labels
from ..datasets.metrics import encode_masks
from ..lazy.targets import clip_boxes, seen, select_rows
from ..ops import fit_masks
from ..structures import Size, as_array

_VIDEOS = ('.mp4', '.m4v', '.mov', '.avi', '.mkv', '.webm', '.wmv', '.flv', '.mpg', '.mpeg', '.mts', '.ts', '.3gp')


class Detections(NamedTuple):
    """The objects found in one image, the best first. Coordinates are pixels of its file."""

    boxes: np.ndarray
    """``(N, 4)`` as x1, y1, x2, y2, or ``(N, 5)`` if they are rotated."""
    scores: np.ndarray
    labels: list[int]
    names: list[str]
    masks: list[dict] | None
    """Each object's mask, in COCO's run-length encoding."""
    keypoints: np.ndarray | None
    """``(N, K, 3)`` as x, y and score."""

    @classmethod
    def of(cls, instances: Any, classes: Sequence[str], score_thr: float) -> Detections:
        """Read a sample's ``pred_instances``. A label that has no name goes by its number."""
        all_scores = as_array(instances.scores)
        order = np.argsort(-all_scores, kind='stable')
        rows = order[all_scores[order] >= score_thr].tolist()
        labels = as_array(instances.labels)[rows].tolist()
        names = [classes[label] if label < len(classes) else str(label) for label in labels]
        keypoints = None
        if 'keypoints' in instances:
            keypoints = np.dstack([as_array(instances.keypoints), as_array(instances.keypoint_scores)])[rows]
        masks = _encoded(instances.masks, rows) if 'masks' in instances else None
        boxes = as_array(instances.bboxes)[rows]
        if masks and not boxes.any():  # SOLO leaves its boxes at zero.
            boxes = run_length.toBbox(masks)
            boxes[:, 2:] += boxes[:, :2]
        return cls(boxes, all_scores[rows], labels, names, masks, keypoints)

    def inside(self, size: Size) -> Detections:
        """Cut the boxes to an image of (h, w) ``size``. Many heads take the padding around it for a part of it."""
        rows = np.flatnonzero(seen(self.boxes, size))
        kept = Detections(*(None if column is None else select_rows(column, rows) for column in self))  # type: ignore[arg-type]
        return kept._replace(boxes=clip_boxes(kept.boxes, size))

    def to_json(self) -> list[dict[str, Any]]:
        columns: dict[str, list] = {
            'class': self.names,
            'label': self.labels,
            'score': _rounded(self.scores, 4),
            'box' if self.boxes.shape[1] == 4 else 'rotated_box': _rounded(self.boxes, 3),
        }
        if self.masks is not None:
            columns['mask'] = [{'size': list(mask['size']), 'counts': _text(mask['counts'])} for mask in self.masks]
        if self.keypoints is not None:
            columns['keypoints'] = _rounded(self.keypoints, 3)
        return [{key: column[row] for key, column in columns.items()} for row in range(len(self.labels))]


def _encoded(masks: Any, rows: list[int]) -> list[dict]:
    if isinstance(masks, torch.Tensor):
        return encode_masks(as_array(masks[rows].bool()))
    return [masks[row] for row in rows]  # The tiled detector's are encoded already.


def _rounded(values: np.ndarray, decimals: int) -> list:
    return values.astype(np.float64).round(decimals).tolist()


def _text(counts: bytes | str) -> str:
    return counts.decode() if isinstance(counts, bytes) else counts


class CannotPredict(Exception):
    """Says why a file gives the model no image."""


class Prediction(NamedTuple):
    """An image, and the objects found in it."""

    image: np.ndarray
    """As the pipeline loaded it, which may be smaller than the file."""
    size: tuple[int, int]
    """The file's (h, w), in which the detections are."""
    detections: Detections


class Predictor:
    """Runs a detector on one image at a time, so that no result depends on how a neighbour pads the batch.

    Args:
        prompt: The phrases that an open-vocabulary model looks for. By default, the first phrase of each class.

    Attributes:
        classes: The name of each label.
        phrases: The phrase of each label, which are none for a closed-set model.
    """

    def __init__(self, detector: Detector, device: torch.device, score_thr: float, prompt: Sequence[str] = ()) -> None:
        load, *rest = _test_steps(detector)
        self._load = Compose([load])
        self._rest = Compose(rest)
        self._model: Any = detector.model.to(device)
        self.classes = tuple(prompt) or detector.classes
        self.phrases = tuple(prompt) or tuple(phrases[0] for phrases in detector.texts or ())
        self._score_thr = score_thr
        if detector.texts is not None:
            _prepare_for(self.phrases, self._model)

    @torch.no_grad()
    def __call__(self, path: str) -> Prediction:
        if Path(path).suffix.lower() in _VIDEOS:
            raise CannotPredict(
                "videos aren't read. Save its frames as images, as with ffmpeg -i VIDEO frames/%06d.jpg"
            )
        results = dict(img_path=path, img_id=0, instances=[], text=self.phrases or self.classes, custom_entities=True)
        if self.phrases:  # mmdet's models read text, and YOLO-World's steps read these.
            results.update(texts=[[phrase] for phrase in self.phrases], is_detection=1)
        try:
            loaded = self._load(results)
        except OSError as error:
            raise CannotPredict(error.strerror or 'it is damaged, or no image') from error
        except Exception as error:  # Each decoder has errors of its own.
            raise CannotPredict('it is damaged, or in a format that the decoder lacks') from error
        if loaded is None:
            raise CannotPredict('it is damaged, or no image')

        image = np.array(loaded['img'])  # A later step may change it in place.
        height, width = loaded['ori_shape'][:2]
        try:
            prepared = self._rest(loaded)
        except Exception as error:  # As for an image so thin that it is resized to nothing.
            reason = f'{type(error).__name__}: {error}'.partition('\n')[0]
            raise CannotPredict(f'the test pipeline fails on its {width}x{height} pixels ({reason})') from error
        (sample,) = self._model.test_step(pseudo_collate([prepared]))
        if 'pred_instances' not in sample:
            raise InputError(
                'this model predicts no objects, but only a map of the image. Use mmbatch test --show-dir.'
            )
        found = sample.pred_instances
        if isinstance(found.get('masks'), torch.Tensor):
            found.masks = fit_masks(found.masks, (height, width), name=path)
        detections = Detections.of(found, self.classes, self._score_thr)
        return Prediction(image, (height, width), detections.inside((height, width)))


def _prepare_for(phrases: tuple[str, ...], model: Any) -> None:
    """Size a model for a prompt, and stop if it would leave out a phrase."""
    if not phrases:
        raise InputError('neither the checkpoint nor the config names the classes. Say what to look for with --prompt.')
    if hasattr(model, 'num_test_classes'):
        model.num_test_classes = len(phrases)
    if not hasattr(model, 'get_tokens_positive_and_prompts'):
        return
    # mmdet scores a phrase without tokens as NaN, which outranks every detection.
    tables = model.get_tokens_positive_and_prompts(phrases, True)[0]
    tokens = [each for table in (tables if isinstance(tables, list) else [tables]) for each in table.values()]
    if not all(tokens):
        raise InputError(
            f'the model would read no word of the phrase {phrases[tokens.index([])]!r}. It skips what is in brackets, '
            f'and all after {model.language_model.max_tokens} tokens. To read a long prompt in parts, add '
            '--cfg-options model.test_cfg.chunked_size=40'
        )


def _test_steps(detector: Detector) -> list[Any]:
    """Return the steps of the test pipeline, without those that load labels."""
    cfg = detector.cfg
    steps = [step for step in dataset_for_testing(cfg).get('pipeline') or () if not loads_labels(step)]
    if not steps:
        raise InputError(f'{cfg.filename} has no test_dataloader with a pipeline, which says how to prepare an image.')
    if not short_type_name(steps[0]).startswith('Load'):
        raise InputError(f'the test pipeline must begin by loading the image, but begins with {type_name(steps[0])}.')
    return [without(step, ['text_path']) if short_type_name(step) in TEXT_STEPS else step for step in steps]
