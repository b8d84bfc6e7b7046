"""Refuse a model whose head would misread what mmbatch's transforms give it. A preprocessor can't see the head."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.registry import FUNCTIONS
from torch import nn

from .._utils import InputError, configs_in
from ..structures import lineage
from ..transforms import Letterbox, Pad, PadToBlock, Transform
from ._preprocessor import BatchPreprocessor

_ANY_PADDING = (Letterbox, Pad, PadToBlock)
_PADDING_LEFT_IN_MASKS: dict[str, tuple[type[Transform], ...]] = {
    'mmyolo.YOLOv5InsHead': _ANY_PADDING,  # It cuts as much from the bottom as from the top.
    'mmdet.YOLACTProtonet': _ANY_PADDING,  # It cuts nothing.
    'mmyolo.RTMDetInsSepBNHead': (),  # It cuts by pad_param.
    # These cut by img_shape, in which Pad counts its padding.
    'mmdet.SOLOHead': (Pad,),
    'mmdet.CondInstMaskHead': (Pad,),
    'mmdet.MaskFormerFusionHead': (Pad,),
    'mmdet.BaseSemanticHead': (Pad,),
}
"""Heads that cut the padding from their masks, and stretch the rest over the image. For each, the transforms of a
preprocessor whose padding it would miss. All miss that of a Letterbox in a pipeline, which no metainfo records."""


def check_heads(model: nn.Module, cfg: Mapping[str, Any]) -> None:
    """Raise an ``InputError`` if the config's transforms would misplace the masks that the model predicts or learns."""
    preprocessors = [module for module in model.modules() if isinstance(module, BatchPreprocessor)]
    in_evaluation = [transform for each in preprocessors for transform in _in_evaluation(each.transforms)]
    loaders = [cfg.get('val_dataloader'), cfg.get('test_dataloader')]
    for module in model.modules():
        name = type(module).__name__
        for base in _PADDING_LEFT_IN_MASKS.keys() & lineage(type(module)):
            for transform in in_evaluation:
                if isinstance(transform, _PADDING_LEFT_IN_MASKS[base]):
                    raise InputError(
                        f"{name} can't undo the padding of mmbatch.{type(transform).__name__} in "
                        'data_preprocessor.transforms, so its predictions would be misplaced. Put that transform '
                        'inside an mmbatch.Stage, which runs in training only, and keep the stock test pipeline.'
                    )
            if _has_letterbox(loaders):
                raise InputError(
                    f"{name} can't undo the padding of mmbatch.Letterbox in the pipeline of val_dataloader or "
                    'test_dataloader, so its predictions would be misplaced. Use the stock test pipeline there.'
                )
        takes_mask_per_object = getattr(module, 'mask_overlap', True) is False
        if takes_mask_per_object and any(each.transforms.transforms for each in preprocessors):
            _refuse_mmyolos_collate(name, cfg)


def _in_evaluation(transform: nn.Module) -> Iterator[nn.Module]:
    """Yield a transform and those within it, as far as they run in evaluation."""
    if not getattr(transform, 'training_only', False):
        yield transform
        for child in transform.children():
            yield from _in_evaluation(child)


def _has_letterbox(config: Any) -> bool:
    return any(step['type'] in ('Letterbox', 'mmbatch.Letterbox', Letterbox) for step in configs_in(config))


def _refuse_mmyolos_collate(head: str, cfg: Mapping[str, Any]) -> None:
    """Raise an ``InputError`` if the training loader has mmyolo's collate.

    That gives both kinds of mask as uint8, so a batch with one object in each image passes for overlap masks.
    """
    loader = cfg.get('train_dataloader')
    config = loader.get('collate_fn') if isinstance(loader, Mapping) else None
    kind = config.get('type') if isinstance(config, Mapping) else config
    collate = FUNCTIONS.get(kind) if isinstance(kind, str) else kind
    if getattr(collate, '__module__', '').startswith('mmyolo.'):
        raise InputError(
            f"{head} takes a mask for each object, and from mmyolo's collate data_preprocessor.transforms can't always "
            "tell those from overlap masks. Set train_dataloader.collate_fn=dict(type='flat_collate')."
        )
