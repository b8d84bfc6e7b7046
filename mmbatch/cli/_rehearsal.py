"""Meet now the faults that would otherwise show only some way into a run."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch
from mmengine.runner import Runner

from .._errors import InputError


@contextlib.contextmanager
def _same_random_numbers() -> Iterator[None]:
    """A seeded run must not depend on what was tried before it."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        yield
    random.setstate(python)
    np.random.set_state(numpy)


@torch.no_grad()
def _validate_one_image(runner: Runner) -> None:
    loader, evaluator = runner.val_dataloader, runner.build_evaluator(runner.cfg.val_evaluator)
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
    from ..datasets import CocoFolderDataset, check_labels

    training_set = runner.train_dataloader.dataset
    validation_set = runner.val_dataloader.dataset if runner.cfg.get('val_dataloader') else None
    with _same_random_numbers():
        check_labels(runner.cfg, training_set)
        if isinstance(validation_set, CocoFolderDataset):
            _validate_one_image(runner)
