"""COCO's metric, on the ground truth as the dataset has read it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mmengine.fileio import dump, load

from ..registry import METRICS
from ._coco_metric import CocoMetric


@METRICS.register_module()
class CocoFolderMetric(CocoMetric):
    """``CocoMetric`` for a ``CocoFolderDataset``. The files at ``outfile_prefix`` carry the export's category ids."""

    def __init__(self, ann_file: str | None = None, **kwargs: Any) -> None:
        super().__init__(ann_file, **kwargs)
        self._truth_is_in_samples = ann_file is None
        self._export_ids: Sequence[int | str] | None = None
        self._result_files: set[str] = set()

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        super().process(data_batch, data_samples)
        if self._truth_is_in_samples and data_samples:
            self._export_ids = data_samples[0].get('category_ids')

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
        figures = super().compute_metrics(results)
        if self.outfile_prefix is not None and self._export_ids:
            for path in self._result_files:
                _replace_labels(path, self._export_ids)
        return figures


def _replace_labels(path: str, category_ids: Sequence[int | str]) -> None:
    """In a file of detections, which is a list, or of the ground truth."""
    content = load(path)
    if isinstance(content, dict):
        objects = content['annotations']
        for category in content['categories']:
            category['id'] = category_ids[category['id']]
    else:  # The model may know classes that the export lacks.
        objects = content = [entry for entry in content if entry['category_id'] < len(category_ids)]
    for entry in objects:
        entry['category_id'] = category_ids[entry['category_id']]
    dump(content, path)
