"""Match detections to the ground truth, and sum the result up under mmdet's names.

ultrafast-pycocotools or pycocotools does the matching. Both have the same interface, and give the same bits.
"""

from __future__ import annotations

import contextlib
import functools
import io
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pycocotools.coco
import pycocotools.cocoeval
from mmengine.logging import print_log
from pycocotools import mask as run_length
from terminaltables import AsciiTable

from ..._utils import zip_strict
from ._inputs import IGNORED_AREA, fitted_code, image_size, quiet

COCO_LIMIT = 100
"""How many detections of a class in an image count for pycocotools' mAP."""
_PRECISIONS = ('mAP', 'mAP_50', 'mAP_75', 'mAP_s', 'mAP_m', 'mAP_l')
_RECALLS = ('AR@100', 'AR@300', 'AR@1000', 'AR_s@1000', 'AR_m@1000', 'AR_l@1000')
NAMES = _PRECISIONS + _RECALLS
"""mmdet's name for each of ``Curves.stats``."""


class Library(NamedTuple):
    """A library's classes ``COCO`` and ``COCOeval``."""

    file: Any
    evaluator: Any


PYCOCOTOOLS = Library(pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval)


@functools.lru_cache(maxsize=None)
def fast_library() -> Library | None:
    """ultrafast-pycocotools, or None if it is missing or broken."""
    try:
        from ultrafast_pycocotools import COCO, COCOeval
    except Exception as error:
        if find_spec('ultrafast_pycocotools'):
            message = f'ultrafast-pycocotools cannot be imported ({error}), so the metric uses pycocotools.'
            print_log(message, 'current', logging.WARNING)
        return None
    return Library(COCO, COCOeval)


class Curves(NamedTuple):
    precision: np.ndarray
    """(IoU thresholds, recalls, labels, areas, limits), with -1 where there is no object."""
    iou_thresholds: np.ndarray
    stats: np.ndarray
    """COCO's twelve metrics."""


class Evaluation:
    """The ground truth, ready for any number of validations. The library gets no field but those that were checked.

    Arrays hold only numbers, and an id may be text. So images and categories go by their place in the sorted ids,
    which is the order in which pycocotools breaks ties.

    Args:
        truth: pycocotools' ``COCO``, after ``check_truth``.
        category_ids: The id of each label.

    Attributes:
        most_of_a_class: The largest number of objects of one class in one image.
    """

    def __init__(self, truth: Any, image_ids: Sequence[Any], category_ids: Sequence[Any], library: Library) -> None:
        self._library = library
        self._image_numbers = _numbered(image_ids)
        self._images = [truth.imgs[key] for key in self._image_numbers]
        self._category_numbers = _numbered(category_ids)
        self._category_of_label = np.array([self._category_numbers[key] for key in category_ids], np.int64)
        self._annotations = [
            entry
            for key in self._image_numbers
            for entry in truth.imgToAnns.get(key, ())
            if entry['category_id'] in self._category_numbers
        ]
        counts = Counter(
            (entry['image_id'], entry['category_id'])
            for entry in self._annotations
            if not entry['iscrowd'] and entry['area'] != IGNORED_AREA
        )
        self.most_of_a_class = max(counts.values(), default=0)
        self._truths: dict[bool, Any] = {}

    def curves(
        self, metric: str, predictions: Sequence[dict], iou_thresholds: Any, limits: Sequence[int], map_limit: int
    ) -> Curves:
        """Match the predictions to the ground truth, and print COCO's summary.

        Args:
            metric: 'bbox', 'segm' or 'proposal'.
            predictions: For each image, what ``CocoMetric.process`` has kept.
            limits: The three numbers of detections, for each image and class, at which recall is measured.
            map_limit: The one at which mAP is. pycocotools always takes 100.
        """
        with_masks = metric == 'segm'
        if with_masks not in self._truths:
            objects = [self._object(entry, with_masks) for entry in self._annotations]
            self._truths[with_masks] = self._file(objects, with_masks)
        truth = self._truths[with_masks]
        thresholds = np.array(iou_thresholds, np.float64, ndmin=1)
        with quiet():
            found = (
                self._file(self._masks(predictions), True) if with_masks else truth.loadRes(self._boxes(predictions))
            )
            evaluator = self._library.evaluator(truth, found, 'segm' if with_masks else 'bbox')
            evaluator.params.imgIds = list(self._image_numbers.values())
            evaluator.params.catIds = self._category_of_label.tolist()
            evaluator.params.maxDets = list(limits)
            evaluator.params.iouThrs = thresholds
            evaluator.params.useCats = int(metric != 'proposal')
            evaluator.evaluate()
            evaluator.accumulate()
        # The metrics at 0.5 and 0.75 are looked up by equality, and np.arange gives 0.7500000000000002.
        evaluator.params.iouThrs = thresholds.round(10)
        precision = evaluator.eval['precision']
        if metric != 'proposal':
            precision = precision[:, :, self._category_of_label]
        return Curves(precision, evaluator.params.iouThrs, _summarize(evaluator, map_limit))

    def _object(self, entry: dict, with_masks: bool) -> dict[str, Any]:
        fields = {key: entry[key] for key in ('id', 'bbox', 'area', 'iscrowd')}
        fields['image_id'] = self._image_numbers[entry['image_id']]
        fields['category_id'] = self._category_numbers[entry['category_id']]
        if with_masks and entry['segmentation']:
            fields['segmentation'] = entry['segmentation']
        elif with_masks:  # mmdet doesn't train on an object without an outline either.
            height, width = image_size(self._images[fields['image_id']])
            x, y, box_width, box_height = entry['bbox']
            box = np.clip([x, y, box_width, box_height], -height - width, height + width)
            (code,) = run_length.frPyObjects(box[None], height, width)
            fields.update(segmentation=code, area=IGNORED_AREA)
        return fields

    def _file(self, annotations: list[dict], with_masks: bool) -> Any:
        images = [dict(id=number) for number in self._image_numbers.values()]
        if with_masks:
            for image, entry in zip_strict(images, self._images):
                image['height'], image['width'] = image_size(entry)
        categories = [dict(id=number) for number in self._category_numbers.values()]
        file = self._library.file()
        file.dataset = dict(info={}, images=images, categories=categories, annotations=annotations)
        with quiet():
            file.createIndex()
        return file

    def _boxes(self, predictions: Sequence[dict]) -> np.ndarray:
        """Rows of image, x, y, width, height, score and category."""
        counts = [len(each['labels']) for each in predictions]
        images = np.repeat([self._image_numbers[each['img_id']] for each in predictions], counts)
        # Stock takes the sizes in Python's floats.
        left, top, right, bottom = joined(predictions, 'bboxes').astype(np.float64).T
        scores = joined(predictions, 'scores')
        categories = self._category_of_label[joined(predictions, 'labels')]
        return np.column_stack([images, left, top, right - left, bottom - top, scores, categories])

    def _masks(self, predictions: Sequence[dict]) -> list[dict]:
        """The predicted masks as annotations, since the libraries take run-length codes in no array."""
        detections: list[dict] = []
        for each in predictions:
            if not len(each['labels']):
                continue
            image = self._image_numbers[each['img_id']]
            size = image_size(self._images[image])
            name = f'the image {each["img_id"]!r}, by the annotation file of the metric,'
            codes = [fitted_code(code, size, name) for code in each['masks']]
            scores = each.get('mask_scores', each['scores']).tolist()
            categories = self._category_of_label[each['labels']].tolist()
            for code, score, category in zip_strict(codes, scores, categories):
                detection = {
                    'id': len(detections) + 1,
                    'image_id': image,
                    'category_id': category,
                    'score': score,
                    'segmentation': code,
                    'area': int(run_length.area(code)),
                    'iscrowd': 0,
                }
                detections.append(detection)
        return detections


def _numbered(ids: Iterable[Any]) -> dict[Any, int]:
    in_order = sorted(set(ids), key=lambda key: (isinstance(key, str), key))
    return {key: number for number, key in enumerate(in_order)}


def joined(predictions: Sequence[dict], key: str) -> np.ndarray:
    """The rows of ``key`` in all images. An image without detections is skipped, as its shape or type may differ."""
    return np.concatenate([each[key] for each in predictions if len(each['labels'])])


def _summarize(evaluator: Any, map_limit: int) -> np.ndarray:
    """Print and return the summary of pycocotools itself, so that it is that of the installed version."""
    summary = pycocotools.cocoeval.COCOeval(iouType=evaluator.params.iouType)
    summary.params = evaluator.params
    summary.eval = evaluator.eval
    with contextlib.redirect_stdout(io.StringIO()) as output:
        summary.summarize()
    lines = output.getvalue().splitlines()
    if map_limit != COCO_LIMIT:
        precision = evaluator.eval['precision'][:, :, :, 0, evaluator.params.maxDets.index(map_limit)]
        measured = precision[precision > -1]
        summary.stats[0] = measured.mean() if measured.size else -1
        title, _, _ = lines[0].partition('maxDets=')
        lines[0] = f'{title}maxDets={map_limit:>3d} ] = {summary.stats[0]:0.3f}'
    print('\n'.join(lines))
    return summary.stats


def proposal_metrics(curves: Curves, names: Sequence[str] | None) -> dict[str, float]:
    stats = dict(zip(NAMES, curves.stats))
    return {name: float(f'{stats[name]:.3f}') for name in (_RECALLS if names is None else names)}


def overall_metrics(curves: Curves, names: Sequence[str] | None, metric: str) -> dict[str, float]:
    stats = dict(zip(NAMES, curves.stats))
    to_copy = ' '.join(f'{stats[name]:.3f}' for name in _PRECISIONS)
    print_log(f'{metric}_mAP_copypaste: {to_copy}', 'current')
    return {f'{metric}_{name}': float(round(stats[name], 3)) for name in (_PRECISIONS if names is None else names)}


def class_figures(curves: Curves) -> list[dict[str, float]]:
    """Return mAP, mAP_50 and the like for each class."""
    every = slice(None)
    at_50 = curves.iou_thresholds == 0.5
    at_75 = curves.iou_thresholds == 0.75
    # The IoU thresholds and the area of each of _PRECISIONS.
    selections = ((every, 0), (at_50, 0), (at_75, 0), (every, 1), (every, 2), (every, 3))
    figures = []
    for label in range(curves.precision.shape[2]):
        precision = curves.precision[:, :, label, :, -1]
        row = [_mean(precision[thresholds][:, :, area]) for thresholds, area in selections]
        figures.append(dict(zip(_PRECISIONS, row)))
    return figures


def class_metrics(figures: Sequence[tuple[str, dict[str, float]]]) -> dict[str, float]:
    """Log the table of each class's name and figures, and return the metrics that ``classwise`` adds."""
    table = [['category', *_PRECISIONS], *([f'{name}', *map(str, row.values())] for name, row in figures)]
    print_log('\n' + AsciiTable(table).table, 'current')
    return {f'{name}_precision': row['mAP'] for name, row in figures}


def _mean(precision: np.ndarray) -> float:
    measured = precision[precision > -1]
    return round(np.mean(measured), 3) if measured.size else float('nan')
