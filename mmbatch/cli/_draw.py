"""``mmbatch draw``: write labelled images of the demo's small shapes, to try tiling or the walk-through on."""

from __future__ import annotations

from argparse import Namespace

from .._utils import InputError, write_shapes, write_yolo_shapes

_SIDES = range(64, 8193)
_PIXELS_FOR_A_SHAPE = 150**2
_WRITERS = {'coco': write_shapes, 'yolo': write_yolo_shapes}


def run(args: Namespace) -> None:
    if args.size not in _SIDES or args.images < 1:
        raise InputError(f'--size must be from {_SIDES[0]} to {_SIDES[-1]}, and --images 1 or more.')
    if args.folder.exists() and any(args.folder.iterdir()):
        raise InputError(f'{args.folder} is not empty. Name a new folder, so that nothing is overwritten.')
    shapes = max(args.size**2 // _PIXELS_FOR_A_SHAPE, 1)
    write = _WRITERS[args.format]
    for seed, split in enumerate(['train', 'val'], start=2):  # The demo has the seeds 0 and 1.
        path = write(args.folder, split, args.images, seed, size=(args.size,) * 2, objects=(shapes, shapes))
        print(f'{path}: {args.images} images of {args.size}x{args.size}, with {shapes} shapes each')
