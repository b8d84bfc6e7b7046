"""mmdet's ``CocoMetric``, without a dict for each box and without the round trip through JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet import evaluation
from mmdet.datasets.api_wrappers import COCO
from mmengine.dist import is_main_process
from mmengine.fileio import dump
from mmengine.logging import print_log

from .._errors import InputError
from ..registry import METRICS
from ._evaluation import PYCOCOTOOLS, Evaluation, Library, fast_library, joined
from ._figures import NAMES, class_figures, overall_figures, proposal_figures
from ._mask_codes import encode_masks

_COCO_LIMIT = 100


@METRICS.register_module()
class CocoMetric(evaluation.CocoMetric):
    """mmdet's, with the same arguments, figures, names and result files.

    Args:
        max_detections: How many detections of a class count in an image, for mAP and for the largest of
            ``proposal_nums``. mmdet's takes mAP at 100, whatever those are.
        fast: Use ultrafast-pycocotools if it is installed. With False, pycocotools does the matching.
    """

    proposal_nums: list[int]

    def __init__(
        self,
        ann_file: str | None = None,
        *args: Any,
        max_detections: int | None = None,
        fast: bool = True,
        **kwargs: Any,
    ) -> None:
        # Only the first rank computes the figures. The others need to know no more than that there is a file.
        super().__init__(ann_file if is_main_process() else None, *args, **kwargs)
        if ann_file is not None and not is_main_process():
            self._coco_api = COCO()
        if max_detections is not None:
            if not isinstance(max_detections, int) or max_detections < 3:
                raise InputError(f'max_detections must be a whole number of at least 3, but is {max_detections!r}.')
            smaller = sorted(self.proposal_nums)[:2]
            if smaller[-1] >= max_detections:
                smaller = [1, min(10, max_detections - 1)]
            self.proposal_nums = [*smaller, max_detections]
        self.max_detections = max_detections
        self.fast = fast
        self._evaluations: dict[Library, Evaluation] = {}

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        super().process(data_batch, [_with_encoded_masks(sample) for sample in data_samples])

    def compute_metrics(self, results: list) -> dict[str, float]:
        truths = [truth for truth, _ in results]
        predictions = [prediction for _, prediction in results]
        if self._is_left_to_stock(predictions):
            return super().compute_metrics(results)

        self._read_truth(truths)
        if self.outfile_prefix is not None:
            self.results2json(predictions, self.outfile_prefix)
        evaluation = self._evaluation(predictions)
        map_limit = self.max_detections or _COCO_LIMIT
        figures = {}
        for metric in self.metrics:
            print_log(f'Evaluating {metric}...', 'current')
            curves = evaluation.curves(metric, predictions, self.iou_thrs, self.proposal_nums, map_limit)
            if metric == 'proposal':
                figures.update(proposal_figures(curves, self.metric_items))
                continue
            if self.classwise:
                classes = [category['name'] for category in self._coco_api.loadCats(self.cat_ids)]
                figures.update(class_figures(curves, classes))
            figures.update(overall_figures(curves, self.metric_items, metric))
        return figures

    def _is_left_to_stock(self, predictions: Sequence[dict]) -> bool:
        # A user's subclass may override methods that only stock's calls.
        is_subclassed = not type(self).__module__.startswith('mmbatch.') and self.max_detections is None
        needs_no_evaluator = self.format_only or 'proposal_fast' in self.metrics
        is_empty = not any(len(each['labels']) for each in predictions)
        # Stock has the errors for these.
        lacks_masks = 'segm' in self.metrics and 'masks' not in predictions[0]
        has_unknown_item = not set(self.metric_items or ()) <= set(NAMES)
        return is_subclassed or needs_no_evaluator or is_empty or lacks_masks or has_unknown_item

    def _read_truth(self, truths: Sequence[dict]) -> None:
        """Set the attributes that stock sets in its first validation."""
        if self._coco_api is None:
            if self.outfile_prefix is not None:
                self.gt_to_coco_json(truths, self.outfile_prefix)
            self._coco_api = COCO()
            self._coco_api.dataset = self._coco_content(truths)
            self._coco_api.createIndex()
        if self.cat_ids is None:  # type: ignore[has-type]
            self.cat_ids = self._coco_api.get_cat_ids(cat_names=self.dataset_meta['classes'])
        if self.img_ids is None:  # type: ignore[has-type]
            self.img_ids = self._coco_api.get_img_ids()

    def _evaluation(self, predictions: Sequence[dict]) -> Evaluation:
        unknown = [each['img_id'] for each in predictions if each['img_id'] not in self._coco_api.imgs]
        if unknown:
            raise InputError(
                f'the image with the id {unknown[0]!r} is not in the ann_file of the metric. Give the metric the '
                'ann_file of its dataset.'
            )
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
        mask = instance.get('mask')
        if isinstance(mask, dict) and isinstance(mask['counts'], bytes):
            annotation['segmentation'] = {**mask, 'counts': mask['counts'].decode()}
        elif isinstance(mask, dict):
            annotation['segmentation'] = mask
        elif mask:
            annotation['segmentation'] = [np.asarray(polygon).tolist() for polygon in mask]
        return annotation


def _with_encoded_masks(sample: dict) -> dict:
    """Stock's ``process`` takes a list of codes as it is. Other metrics still see the tensor."""
    predictions = sample['pred_instances']
    masks = predictions.get('masks')
    if not isinstance(masks, torch.Tensor) or masks.dtype != torch.bool or masks.ndim != 3:
        return sample
    codes = encode_masks(masks.cpu().numpy())
    return {**sample, 'pred_instances': {**dict(predictions.items()), 'masks': codes}}
