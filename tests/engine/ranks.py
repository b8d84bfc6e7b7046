"""Imported by the config of the two-rank test. Rank 1 sees only background, and each rank writes down its steps."""

import json
from pathlib import Path

from mmengine.dist import get_rank
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, TRANSFORMS


@TRANSFORMS.register_module()
def BackgroundOnRankOne():
    keep = get_rank() == 0
    return lambda results: results if keep else dict(results, instances=[])


@HOOKS.register_module()
class RecordSteps(Hook):
    priority = 'LOWEST'

    def before_train(self, runner):
        def record(module, arguments, result):
            targets = result['data_samples']
            self.step = dict(
                size=result['inputs'].shape[2:],
                boxes=sum(len(sample.gt_instances) for sample in targets),
                keys=sorted([*targets[0].keys(), *targets[0].gt_instances.keys()]),
            )

        runner.model.module.data_preprocessor.register_forward_hook(record)

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        weights = sum(parameter.double().sum().item() for parameter in runner.model.parameters())
        with Path(runner.work_dir, f'rank{get_rank()}.jsonl').open('a') as file:
            print(json.dumps(dict(self.step, iteration=runner.iter, weights=weights)), file=file)
