"""mmdet's ``CocoMetric``, faster and with its faults mended, and its form for a data folder."""

from __future__ import annotations

import itertools
import math
import os.path
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet import evaluation
from mmdet.datasets.api_wrappers import COCO
from mmengine.dist import is_main_process
from mmengine.fileio import dump, load
from mmengine.logging import print_log

from ..._utils import InputError
from ...ops import fit_masks
from ...registry import METRICS
from ._evaluation import (
    COCO_LIMIT,
    NAMES,
    PYCOCOTOOLS,
    Evaluation,
    Library,
    class_figures,
    class_metrics,
    fast_library,
    joined,
    overall_metrics,
    proposal_metrics,
)
from ._inputs import IGNORED_AREA, check_truth, checked_code, encode_masks, quiet


def limit_for(objects: int) -> int:
    """The limit on detections that leaves room for so many objects: the next hundred."""
    return math.ceil(objects / 100) * 100


@METRICS.register_module()
class CocoMetric(evaluation.CocoMetric):
    """mmdet's metric, with its arguments, names and result files. Its results differ only where mmdet's are wrong.

    For ``segm``, an object without an outline needn't be found. With ``classwise`` and several metrics,
    ``NAME_precision`` is that of the last.

    Args:
        max_detections: How many detections of a class count in an image, for mAP and for the largest of
            ``proposal_nums``. By default mAP is taken at 100, unless an image has more objects of one class.
        fast: Use ultrafast-pycocotools if it is installed. With False, pycocotools does the matching.
    """

    cat_ids: Any
    img_ids: Any
    proposal_nums: list[int]

    def __init__(
        self,
        ann_file: str | None = None,
        *args: Any,
        max_detections: int | None = None,
        fast: bool = True,
        **kwargs: Any,
    ) -> None:
        # Only the first rank computes the metrics. The others need to know no more than that there is a file.
        super().__init__(ann_file if is_main_process() else None, *args, **kwargs)
        if ann_file is not None and not is_main_process():
            self._coco_api = COCO()
        elif ann_file is not None and not self.format_only:
            check_truth(self._coco_api, ann_file, 'segm' in self.metrics)
        if max_detections is not None:
            if not isinstance(max_detections, int) or max_detections < 3:
                raise InputError(f'max_detections must be a whole number of at least 3, but is {max_detections!r}.')
            smaller = sorted(self.proposal_nums)[:2]
            if smaller[-1] >= max_detections:
                smaller = [1, min(10, max_detections - 1)]
            self.proposal_nums = [*smaller, max_detections]
        self.max_detections = max_detections
        self.fast = fast
        self.class_figures: list[tuple[str, dict[str, Any]]] = []  # Of the last evaluation, for the work folder.
        self._evaluations: dict[Library, Evaluation] = {}

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        super().process(data_batch, [self._with_encoded_masks(sample) for sample in data_samples])

    def _with_encoded_masks(self, sample: dict) -> dict:
        """A copy of the sample with run-length codes, which stock takes as they are. Other metrics see the tensor."""
        predictions = sample['pred_instances']
        masks = predictions.get('masks')
        name = sample.get('img_path') or f'the image {sample["img_id"]!r}'
        is_used = 'segm' in self.metrics or self.outfile_prefix is not None
        if isinstance(masks, torch.Tensor) and masks.ndim == 3:
            if is_used:
                masks = fit_masks(masks, sample['ori_shape'], name)
            if masks.dtype == torch.bool:
                masks = encode_masks(masks.cpu().numpy())
        elif isinstance(masks, list) and is_used:
            masks = [checked_code(code, sample['ori_shape'], name) for code in masks]
        else:
            return sample
        return {**sample, 'pred_instances': {**dict(predictions.items()), 'masks': masks}}

    def compute_metrics(self, results: list) -> dict[str, float]:
        self.class_figures = []
        truths = [truth for truth, _ in results]
        predictions = [prediction for _, prediction in results]
        if self._coco_api is None:
            self._read_truth_of_samples(truths)
        if self.cat_ids is None:
            self.cat_ids = self._category_ids()
        self._check_labels(predictions)
        if not self.format_only:
            self._choose_images([each['img_id'] for each in predictions])
        is_left_to_stock = self._is_left_to_stock(predictions)
        metrics = self._stock_metrics(results) if is_left_to_stock else self._own_metrics(predictions)
        # save_best='auto' goes by the first metric, which must not be that of one class.
        return {name: metrics[name] for name in sorted(metrics, key=lambda name: name.endswith('_precision'))}

    def _own_metrics(self, predictions: Sequence[dict]) -> dict[str, float]:
        if self.outfile_prefix is not None:
            self.results2json(predictions, self.outfile_prefix)
        evaluation = self._evaluation(predictions)
        metrics = {}
        for metric in self.metrics:
            print_log(f'Evaluating {metric}...', 'current')
            if metric == 'proposal':
                curves = evaluation.curves(metric, predictions, self.iou_thrs, *self._limits(0))
                metrics.update(proposal_metrics(curves, self.metric_items))
                continue
            curves = evaluation.curves(metric, predictions, self.iou_thrs, *self._limits(evaluation.most_of_a_class))
            classes = [self._coco_api.cats[key]['name'] for key in self.cat_ids]
            figures = list(zip(classes, class_figures(curves)))
            self.class_figures += [(str(name), {'metric': metric, **row}) for name, row in figures]
            if self.classwise:
                metrics.update(class_metrics(figures))
            metrics.update(overall_metrics(curves, self.metric_items, metric))
        return metrics

    def _limits(self, most_of_a_class: int) -> tuple[list[int], int]:
        """The numbers of detections at which recall is measured, and the one at which mAP is."""
        limits = sorted(self.proposal_nums)
        if self.max_detections is not None:
            return limits, self.max_detections
        if most_of_a_class <= COCO_LIMIT:
            return limits, COCO_LIMIT if COCO_LIMIT in limits else limits[-1]
        limits[-1] = max(limits[-1], limit_for(most_of_a_class))
        print_log(f'An image has {most_of_a_class} objects of one class, so mAP counts up to {limits[-1]}.', 'current')
        return limits, limits[-1]

    def _stock_metrics(self, results: list) -> dict[str, float]:
        """Run stock's code, with labels that ascend with the ids. Only then does it give each class its own AP."""
        category_ids = self.cat_ids
        if self.classwise:
            self.cat_ids = sorted(category_ids)
            places = np.array([self.cat_ids.index(key) for key in category_ids])
            results = [(truth, {**found, 'labels': places[found['labels'].astype(int)]}) for truth, found in results]
        try:
            return super().compute_metrics(results)
        finally:
            self.cat_ids = category_ids

    def _is_users_subclass(self) -> bool:
        return not type(self).__module__.startswith('mmbatch.')

    def _is_left_to_stock(self, predictions: Sequence[dict]) -> bool:
        # A subclass may override methods that only stock's code calls, and use_mp_eval has a summary of its own.
        asks_for_stock = (self._is_users_subclass() or self.use_mp_eval) and self.max_detections is None
        needs_no_evaluator = self.format_only or 'proposal_fast' in self.metrics
        is_empty = not any(len(each['labels']) for each in predictions)
        # Stock has the errors for these.
        lacks_masks = 'segm' in self.metrics and 'masks' not in predictions[0]
        has_unknown_item = not set(self.metric_items or ()) <= set(NAMES)
        return asks_for_stock or needs_no_evaluator or is_empty or lacks_masks or has_unknown_item

    def _read_truth_of_samples(self, truths: Sequence[dict]) -> None:
        truth = COCO()
        if self.outfile_prefix is not None or self._is_users_subclass():
            with tempfile.TemporaryDirectory() as folder:
                truth.dataset = load(self.gt_to_coco_json(truths, self.outfile_prefix or os.path.join(folder, 'truth')))
        else:
            truth.dataset = self._coco_content(truths)
        with quiet():
            truth.createIndex()
        check_truth(truth, 'the labels of the dataset', 'segm' in self.metrics and not self.format_only)
        self._coco_api = truth

    def _category_ids(self) -> list[Any]:
        """The id of each of the model's labels.

        They go by name if ``dataset_meta['label_names']`` has the model's classes. Otherwise the labels are those of
        mmdet's datasets, which number the categories in the order of their file.
        """
        truth = self._coco_api
        unclaimed = truth.get_cat_ids(cat_names=self.dataset_meta['classes'])
        names = self.dataset_meta.get('label_names')
        if names is None:
            return unclaimed
        # Roboflow lists a group without objects first, which may have the name of a class.
        if len(set(names)) == len(names):
            unclaimed.sort(key=lambda key: not truth.catToImgs.get(key))
        ids_by_name = defaultdict(list)
        for key in unclaimed:
            ids_by_name[truth.cats[key]['name']].append(key)
        spare_ids = itertools.count(max((key for key in truth.cats if isinstance(key, int)), default=0) + 1)
        ids = []
        for name in names:
            key = ids_by_name[name].pop(0) if ids_by_name[name] else next(spare_ids)
            truth.cats.setdefault(key, dict(id=key, name=name))  # A class without objects counts for nothing.
            ids.append(key)
        return ids

    def _check_labels(self, predictions: Sequence[dict]) -> None:
        highest = max((int(each['labels'].max()) for each in predictions if len(each['labels'])), default=-1)
        if highest >= len(self.cat_ids):
            raise InputError(
                f'the model predicts the label {highest}, but the ann_file of the metric lists only '
                f"{len(self.cat_ids)} of the dataset's classes. Make num_classes, the classes in its metainfo "
                'and the categories of that file agree.'
            )

    def _choose_images(self, image_ids: list[Any]) -> None:
        """Evaluate only the images that the model has seen. Stock takes the objects of the others for missed."""
        if image_ids == self.img_ids:
            return
        for key, times in Counter(image_ids).items():
            if key not in self._coco_api.imgs:
                raise InputError(
                    f'the image with the id {key!r} is not in the ann_file of the metric. Give the metric the ann_file '
                    'of its dataset.'
                )
            if times > 1:
                raise InputError(
                    f'{times} of the evaluated images have the id {key!r}, so their objects would be mixed up. Give '
                    'each image an id of its own, and evaluate it once.'
                )
        listed = len(self._coco_api.imgs)
        if len(image_ids) < listed:
            print_log(
                f'The figures are of the {len(image_ids)} images in the dataset. ann_file has {listed}.', 'current'
            )
        self.img_ids = image_ids
        self._evaluations.clear()

    def _evaluation(self, predictions: Sequence[dict]) -> Evaluation:
        # The libraries differ in where they sort a NaN.
        keys = [key for key in ('bboxes', 'scores', 'mask_scores') if all(key in each for each in predictions)]
        is_finite = all(np.isfinite(joined(predictions, key)).all() for key in keys)
        library = PYCOCOTOOLS
        if self.fast and is_finite:
            library = fast_library() or PYCOCOTOOLS
        if library not in self._evaluations:
            self._evaluations[library] = Evaluation(self._coco_api, self.img_ids, self.cat_ids, library)
        return self._evaluations[library]

    def gt_to_coco_json(self, gt_dicts: Sequence[dict], outfile_prefix: str) -> str:
        path = f'{outfile_prefix}.gt.json'
        dump(self._coco_content(gt_dicts), path)
        return path

    def _coco_content(self, truths: Sequence[dict]) -> dict[str, Any]:
        """An annotation file of the ground truth that the samples carry, in which the labels are the category ids."""
        images = []
        annotations: list[dict] = []
        for truth in truths:
            image_id = truth['img_id']
            images.append(dict(id=image_id, width=truth['width'], height=truth['height'], file_name=''))
            for instance in truth['anns']:
                annotations.append(dict(id=len(annotations) + 1, image_id=image_id, **self._annotation(instance)))
        categories = [dict(id=label, name=name) for label, name in enumerate(self.dataset_meta['classes'])]
        info = dict(description='The ground truth of a validation.')
        return dict(info=info, licenses=None, images=images, categories=categories, annotations=annotations)

    def _annotation(self, instance: dict) -> dict[str, Any]:
        left, top, right, bottom = instance['bbox']
        width = right - left
        height = bottom - top
        annotation = {
            'bbox': [float(left), float(top), float(width), float(height)],
            'iscrowd': int(instance.get('ignore_flag', 0)),
            'category_id': int(instance['bbox_label']),
            'area': float(width * height),
        }
        if instance.get('difficult'):  # One object that needn't be found. A crowd would excuse all that lies within it.
            annotation.update(iscrowd=0, area=IGNORED_AREA)
        mask = instance.get('mask')
        if isinstance(mask, dict) and isinstance(mask['counts'], bytes):
            annotation['segmentation'] = {**mask, 'counts': mask['counts'].decode()}
        elif isinstance(mask, dict):
            annotation['segmentation'] = mask
        elif mask:
            annotation['segmentation'] = [np.asarray(polygon).tolist() for polygon in mask]
        return annotation


@METRICS.register_module()
class CocoFolderMetric(CocoMetric):
    """``CocoMetric`` for a ``CocoFolderDataset``. The files at ``outfile_prefix`` carry the data's own category ids."""

    def __init__(self, ann_file: str | None = None, **kwargs: Any) -> None:
        super().__init__(ann_file, **kwargs)
        self._truth_is_in_samples = ann_file is None
        self._file_ids: Sequence[int | str] | None = None
        self._result_files: set[str] = set()

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        super().process(data_batch, data_samples)
        if self._truth_is_in_samples and data_samples:
            self._file_ids = data_samples[0].get('category_ids')

    def _annotation(self, instance: dict) -> dict[str, Any]:
        annotation = super()._annotation(instance)
        if 'area' in instance and not instance.get('difficult'):  # It decides what is small, medium and large.
            annotation['area'] = instance['area']
        return annotation

    def gt_to_coco_json(self, gt_dicts: Sequence[dict], outfile_prefix: str) -> str:
        path = super().gt_to_coco_json(gt_dicts, outfile_prefix)
        self._result_files.add(path)
        return path

    def results2json(self, results: Sequence[dict], outfile_prefix: str) -> dict:
        files = super().results2json(results, outfile_prefix)
        self._result_files.update(files.values())
        return files

    def compute_metrics(self, results: list) -> dict[str, float]:
        self._result_files = set()
        metrics = super().compute_metrics(results)
        if self.outfile_prefix is not None and self._file_ids:
            for path in self._result_files:
                _replace_labels(path, self._file_ids)
        return metrics


def _replace_labels(path: str, category_ids: Sequence[int | str]) -> None:
    """Replace labels by category ids in a file of detections, which is a list, or of the ground truth."""
    content = load(path)
    if isinstance(content, dict):
        objects = content['annotations']
        for category in content['categories']:
            category['id'] = category_ids[category['id']]
    else:  # The model may know classes that the data lacks.
        objects = content = [entry for entry in content if entry['category_id'] < len(category_ids)]
    for entry in objects:
        entry['category_id'] = category_ids[entry['category_id']]
    dump(content, path)
