"""Meet now the faults that would otherwise show only some way into a run."""

from __future__ import annotations

import torch
from mmengine.runner import Runner

from .._errors import InputError
from ..config import toolbox_of
from ._objects_check import CHECK_THE_CLASSES, same_random_numbers


@torch.no_grad()
def _validate_one_image(runner: Runner) -> None:
    loader = runner.val_dataloader
    evaluator = runner.build_evaluator(runner.cfg.val_evaluator)
    evaluator.dataset_meta = loader.dataset.metainfo
    try:
        batch = loader.collate_fn([loader.dataset[0]])
        (output,) = runner.model.eval().val_step(batch)
        evaluator.process([output], batch)
    except Exception:
        runner.logger.error('Validation fails on its first image, so training has not begun.')
        raise
    finally:
        runner.model.train()
    wants_masks = any('segm' in getattr(metric, 'metrics', ()) for metric in evaluator.metrics)
    if wants_masks and 'masks' not in output.get('pred_instances', ()):
        raise InputError("val_evaluator measures 'segm', but the model predicts no masks. Set its metric to 'bbox'.")


def rehearse(runner: Runner) -> None:
    if toolbox_of(runner.cfg):  # These faults are a detector's, and mmdet may not be installed.
        return
    from ..datasets import CocoFolderDataset, check_labels, check_limits

    try:
        training_set = runner.train_dataloader.dataset
    except ValueError as error:
        if 'at least one array to concatenate' not in str(error):  # mmengine's way to say that no sample is left
            raise
        raise InputError(f'filter_cfg leaves no image in the training set. {CHECK_THE_CLASSES}') from error
    validation_set = runner.val_dataloader.dataset if runner.cfg.get('val_dataloader') else None
    with same_random_numbers():
        check_labels(runner.cfg, training_set)
        check_limits(runner.cfg, 'val', validation_set)
        if isinstance(validation_set, CocoFolderDataset):
            _validate_one_image(runner)
