"""A dataset that a spawned process can import without mmdet. Every pixel of item ``i`` is ``i % 251``."""

from pathlib import Path

import torch
from mmengine.structures import BaseDataElement, InstanceData


class Numbered:
    def __init__(self, length, side=160, ragged=False):
        self.length, self.side, self.ragged = length, side, ragged

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        size = self.side, self.side + self.ragged * (index * 7 % 31)
        masks = torch.zeros(1, *size, dtype=torch.bool)
        masks[0, index % self.side] = True
        truth = InstanceData(bboxes=torch.tensor([[0.0, 0, index, 1]]), labels=torch.tensor([index]), masks=masks)
        image = torch.full((3, *size), index % 251, dtype=torch.uint8)
        return dict(inputs=image, data_samples=BaseDataElement(gt_instances=truth))


def in_slot(tensor):
    """Whether the tensor came by the fast transport. For Linux."""
    for line in Path('/proc/self/maps').read_text().splitlines():
        start, stop = (int(address, 16) for address in line.split()[0].split('-'))
        if start <= tensor.data_ptr() < stop:
            return 'memfd:mmbatch' in line
    return False
