"""Match detections to the ground truth, with ultrafast-pycocotools or with pycocotools.

Both have the same interface, and give the same bits.
"""

from __future__ import annotations

import contextlib
import functools
import io
import logging
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pycocotools.coco
import pycocotools.cocoeval
from mmengine.logging import print_log
from pycocotools import mask as run_length

from .._versions import zip_strict

_ID_ZERO_WARNING = (
    'An annotation has the id 0. pycocotools never counts such an object as found, and these are its figures. Number '
    'the annotations from 1: the figures will be right, and come sooner.'
)


class Library(NamedTuple):
    file: Any
    evaluator: Any


PYCOCOTOOLS = Library(pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval)


@functools.lru_cache(maxsize=None)
def fast_library() -> Library | None:
    """None if it is missing or broken."""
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
    """(IoU thresholds, recalls, classes in the order of their ids, areas, limits), with -1 where there is no object."""
    stats: np.ndarray
    """COCO's twelve figures."""


class Evaluation:
    """The ground truth, ready for any number of validations.

    Arrays hold only numbers, and an id may be text. So images and categories go by their place in the sorted ids,
    which is the order in which pycocotools breaks ties.

    Args:
        truth: pycocotools' ``COCO``.
        category_ids: The id of each label.
    """

    def __init__(self, truth: Any, image_ids: Sequence[Any], category_ids: Sequence[Any], library: Library) -> None:
        self._library = library
        self._image_numbers = {key: number for number, key in enumerate(sorted(set(image_ids)))}
        category_numbers = {key: number for number, key in enumerate(sorted(set(category_ids)))}
        self._category_of_label = np.array([category_numbers[key] for key in category_ids], np.int64)
        self._images = [{**truth.imgs[key], 'id': number} for key, number in self._image_numbers.items()]
        self._categories = [{'id': number} for number in category_numbers.values()]

        self._annotations: list[dict] = []
        for entry in truth.loadAnns(truth.getAnnIds(imgIds=list(self._image_numbers))):
            if entry['category_id'] in category_numbers:
                renumbered = {
                    'id': 0 if entry['id'] in (0, '0') else len(self._annotations) + 1,
                    'image_id': self._image_numbers[entry['image_id']],
                    'category_id': category_numbers[entry['category_id']],
                }
                self._annotations.append({**entry, **renumbered})
        self._truth = self._file(self._library, self._annotations)

        # pycocotools takes a match with the id 0 for no match, and the fast library doesn't. The figures are to be
        # stock's, so pycocotools measures the class of that object.
        zeros = [entry['category_id'] for entry in self._annotations if entry['id'] == 0]
        self._slow_category = zeros[0] if zeros and library is not PYCOCOTOOLS else None
        if zeros:
            print_log(_ID_ZERO_WARNING, 'current', logging.WARNING)

    def curves(
        self, metric: str, predictions: Sequence[dict], iou_thresholds: Any, limits: Sequence[int], map_limit: int
    ) -> Curves:
        """Print COCO's summary, too.

        Args:
            metric: 'bbox', 'segm' or 'proposal'.
            predictions: For each image, what ``CocoMetric.process`` has kept.
            limits: The three numbers of detections, for each image and class, at which recall is measured.
            map_limit: The one at which mAP is. pycocotools always takes 100.
        """
        detections = self._masks(predictions) if metric == 'segm' else self._boxes(predictions)
        match = functools.partial(self._match, metric, iou_thresholds, limits, detections)
        categories = self._category_of_label.tolist()
        slow = self._slow_category
        if slow is None:
            evaluator = match(self._library, categories)
        elif metric == 'proposal':  # All classes count as one.
            evaluator = match(PYCOCOTOOLS, categories)
        else:
            evaluator = match(self._library, categories)
            of_slow = match(PYCOCOTOOLS, [slow]).eval
            evaluator.eval['precision'][:, :, slow] = of_slow['precision'][:, :, 0]
            evaluator.eval['recall'][:, slow] = of_slow['recall'][:, 0]
        return Curves(evaluator.eval['precision'], _summarize(evaluator, map_limit))

    def _match(
        self,
        metric: str,
        iou_thresholds: Any,
        limits: Sequence[int],
        detections: np.ndarray | list[dict],
        library: Library,
        categories: list[int],
    ) -> Any:
        """The library's evaluator, once it has run on ``categories``."""
        with _quiet():
            truth = self._truth if library is self._library else self._file(library, self._annotations)
            if isinstance(detections, list):
                found = self._file(library, detections)
            else:
                rows = detections[np.isin(detections[:, -1], categories)]
                found = truth.loadRes(rows) if len(rows) else self._file(library, [])
            evaluator = library.evaluator(truth, found, 'segm' if metric == 'segm' else 'bbox')
            evaluator.params.imgIds = list(self._image_numbers.values())
            evaluator.params.catIds = categories
            evaluator.params.maxDets = list(limits)
            evaluator.params.iouThrs = iou_thresholds
            evaluator.params.useCats = int(metric != 'proposal')
            evaluator.evaluate()
            evaluator.accumulate()
        return evaluator

    def _file(self, library: Library, annotations: list[dict]) -> Any:
        file = library.file()
        file.dataset = dict(info={}, images=self._images, categories=self._categories, annotations=annotations)
        with _quiet():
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
        """The libraries take codes only in dicts."""
        detections: list[dict] = []
        for each in predictions:
            if not len(each['labels']):
                continue
            image = self._image_numbers[each['img_id']]
            scores = each.get('mask_scores', each['scores']).tolist()
            categories = self._category_of_label[each['labels']].tolist()
            for code, score, category in zip_strict(each['masks'], scores, categories):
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


def joined(predictions: Sequence[dict], key: str) -> np.ndarray:
    """The rows of all images. One without detections may have another shape or type."""
    return np.concatenate([each[key] for each in predictions if len(each['labels'])])


def _summarize(evaluator: Any, map_limit: int) -> np.ndarray:
    """By pycocotools itself, so that the lines and the figures are those of the version that is installed."""
    summary = pycocotools.cocoeval.COCOeval(iouType=evaluator.params.iouType)
    summary.params = evaluator.params
    summary.eval = evaluator.eval
    with contextlib.redirect_stdout(io.StringIO()) as output:
        summary.summarize()
    lines = output.getvalue().splitlines()
    if map_limit != 100:
        precision = evaluator.eval['precision'][:, :, :, 0, evaluator.params.maxDets.index(map_limit)]
        measured = precision[precision > -1]
        summary.stats[0] = measured.mean() if measured.size else -1
        title, _, _ = lines[0].partition('maxDets=')
        lines[0] = f'{title}maxDets={map_limit:>3d} ] = {summary.stats[0]:0.3f}'
    print('\n'.join(lines))
    return summary.stats


def _quiet() -> contextlib.AbstractContextManager:
    """Both libraries print each step that they take."""
    return contextlib.redirect_stdout(io.StringIO())
