"""Show the samples of mmseg, mmpose and mmpretrain as a detector's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config
from mmengine.structures import BaseDataElement, InstanceData

from ...config import dicts_in, short_label
from ...structures import Size, as_array


def pack_moved_keypoints(cfg: Config) -> None:
    """mmpose keeps a cropped person's keypoints in the frame of the file, and packs the moved ones only if asked."""
    for step in dicts_in([cfg.train_dataloader, cfg.get('custom_hooks')]):
        if short_label(step) == 'PackPoseInputs':
            step['pack_transformed'] = True


def as_detectors(sample: Any, toolbox: str, size: Size, classes: Sequence[str]) -> BaseDataElement:
    """Only mmseg keeps ``img_shape`` up to date, so the others' images are taken to fill the input of ``size``."""
    shown = BaseDataElement(metainfo={'img_path': sample.get('img_path', ''), 'img_shape': size})
    if toolbox == 'mmseg' and 'gt_sem_seg' in sample:
        shown.set_metainfo({'img_shape': tuple(sample.img_shape)})
        shown.gt_sem_seg = BaseDataElement(sem_seg=sample.gt_sem_seg.data)
    if 'keypoints' in sample.get('gt_instances', ()):
        shown.gt_instances = _people(sample.gt_instances)
    if 'gt_label' in sample:
        labels = as_array(sample.gt_label).ravel().tolist()
        shown.text = ', '.join(str(classes[label] if label < len(classes) else label) for label in labels)
    return shown


def _people(instances: Any) -> InstanceData:
    people = InstanceData(keypoints=instances.get('transformed_keypoints', instances.keypoints))
    if 'keypoints_visible' in instances:
        visible = instances.keypoints_visible
        people.keypoints_visible = visible if visible.ndim == 2 else visible[..., 0]  # Beside it may stand a weight.
    return people
