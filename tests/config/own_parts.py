"""A user's own classes, in a module that imports nothing of mmbatch, so that they can be exported."""

from mmdet.registry import HOOKS, MODELS
from mmengine.hooks import Hook

from tests.stand_in import ColourDetector


@HOOKS.register_module(force=True)
class ChatHook(Hook):
    def __init__(self, room, interval):
        pass


@MODELS.register_module(force=True)
class DetectorWithFiles(ColourDetector):
    def __init__(self, init_cfg=None, pretrained=None, hf_token=None, vocabulary=None, **settings):
        super().__init__(**settings)
