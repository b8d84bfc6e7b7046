"""Keep an array of every kind of tensor that mmbatch hands out, put the tensor on a queue, and train on."""

import time

import numpy as np
import torch
from torch.utils.data import DataLoader

from mmbatch import BatchPreprocessor, flat_collate, packed_collate, padded_collate, typed_collate
from tests.collate.plain_items import Numbered


def every_collate(items):
    pairs = [(item['inputs'], item['inputs'] + 1) for item in items]
    return packed_collate(items), flat_collate(items), padded_collate(pairs), typed_collate(pairs)


def tensors(batches, preprocessor):
    packed, flat, (padded, targets), typed = batches
    result = preprocessor(packed, True)
    return {
        'output': result['inputs'],
        'output masks': result['data_samples'][0].gt_instances.masks,
        'labels': result['data_samples'][1].gt_instances.labels,
        'packed': packed['inputs'][0],
        'flat': flat['inputs'],
        'flat boxes': flat['data_samples']['bboxes_labels'],
        'padded': padded.tensors,
        'padded targets': targets[0],
        'typed': typed[0],
    }


def main():
    preprocessor, queue = BatchPreprocessor(pad_mask=True), torch.multiprocessing.SimpleQueue()
    batches = iter(DataLoader(Numbered(120), 4, num_workers=1, collate_fn=every_collate))
    first = tensors(next(batches), preprocessor)
    kept = {name: (tensor.numpy(), tensor.numpy().copy()) for name, tensor in first.items()}
    queue.put(first)
    del first
    for batch in batches:
        tensors(batch, preprocessor)
    time.sleep(0.6)  # The slots of a finished worker are unmapped a moment later.
    print('changed:', [name for name, pair in kept.items() if not np.array_equal(*pair)])


if __name__ == '__main__':
    main()
