"""COCO's metric, on the ground truth as the dataset has read it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mmdet.evaluation import CocoMetric
from mmengine.fileio import dump, load

from .._versions import zip_strict
from ..registry import METRICS


@METRICS.register_module()
class CocoFolderMetric(CocoMetric):
    """``CocoMetric`` for a ``CocoFolderDataset``. The files at ``outfile_prefix`` carry the export's category ids.

    It computes with labels, because ``CocoMetric`` gives classes each other's figures unless their ids ascend.
    """

    def __init__(self, ann_file: str | None = None, **kwargs: Any) -> None:
        super().__init__(ann_file, **kwargs)
        self._from_dataset = ann_file is None
        self._export_ids: Sequence[int | str] | None = None
        self._result_files: set[str] = set()

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        super().process(data_batch, data_samples)
        if self._from_dataset and data_samples:
            self._export_ids = data_samples[0].get('category_ids')

    def gt_to_coco_json(self, gt_dicts: Sequence[dict], outfile_prefix: str) -> str:
        truth = load(path := super().gt_to_coco_json(gt_dicts, outfile_prefix))
        instances = (instance for image in gt_dicts for instance in image['anns'])
        for entry, instance in zip_strict(truth.setdefault('annotations', []), instances):
            entry['area'] = instance.get('area', entry['area'])  # It decides what is small, medium and large.
        dump(truth, path)
        self._result_files.add(path)
        return path

    def results2json(self, results: Sequence[dict], outfile_prefix: str) -> dict:
        files = super().results2json(results, outfile_prefix)
        self._result_files.update(files.values())
        return files

    def compute_metrics(self, results: list) -> dict[str, float]:
        self._result_files = set()
        metrics = super().compute_metrics(results)
        if self.outfile_prefix is not None and self._export_ids:
            for path in self._result_files:
                content = load(path)
                is_truth = isinstance(content, dict)
                for entry in content['categories'] if is_truth else ():
                    entry['id'] = self._export_ids[entry['id']]
                for entry in content['annotations'] if is_truth else content:
                    entry['category_id'] = self._export_ids[entry['category_id']]
                dump(content, path)
        return metrics
