"""Share work among the ranks of a run."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch.distributed
from mmengine.dist import get_world_size


def shared_map(name: str, function: Callable[[int], Any], numbers: Sequence[int]) -> list[Any]:
    """``function`` of each number. Ranks that ask under one ``name`` each compute a part, and all get the whole.

    A rank takes the next number whenever it is free. This is no collective call, so a rank that asks alone does all
    the work, and waits for nobody.
    """
    if get_world_size() == 1:
        return [function(number) for number in numbers]

    # The store may outlive a restart, and the numbers that a killed rank had taken would never be answered.
    attempt = os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')
    default_store = torch.distributed.distributed_c10d._get_default_store()
    store = torch.distributed.PrefixStore(f'mmbatch/{attempt}/{name}', default_store)
    while True:
        position = store.add('taken', 1) - 1
        if position >= len(numbers):
            break
        number = numbers[position]
        store.set(str(number), pickle.dumps(function(number)))  # type: ignore[arg-type]
    return [pickle.loads(store.get(str(number))) for number in numbers]
