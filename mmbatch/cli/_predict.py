"""``mmbatch predict``: find objects in files and folders, and write pictures and JSON."""

from __future__ import annotations

import os.path
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.device import get_device
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .._errors import InputError
from ..config import walk
from ._prediction_folder import PredictionFolder
from ._trained import add_detector_arguments, read_detector

_LINES_OF_PROGRESS = 10


def add_arguments(parser: ArgumentParser) -> None:
    add_detector_arguments(parser)
    parser.add_argument('images', nargs='+', help='files, and folders, which are read with their subfolders')
    parser.add_argument(
        '-o',
        '--output',
        type=Path,
        default=Path('predictions'),
        metavar='FOLDER',
        help='gets detections.json and pictures/ (default: %(default)s)',
    )
    parser.add_argument('--score-thr', type=float, default=0.3, help='the least score to keep (default: %(default)s)')
    parser.add_argument('--device', help='such as cpu or cuda:1 (default: a GPU if there is one)')
    parser.add_argument('--no-pictures', action='store_true', help='write the JSON alone')
    parser.add_argument('--no-names', action='store_true', help='leave names and scores out of the pictures')


def run(args: Namespace) -> int:
    from ..trained import Predictor, Unreadable, picture_of

    if not 0 <= args.score_thr <= 1:
        raise InputError(f'--score-thr must be from 0 to 1, but is {args.score_thr:g}.')
    device = _device(args.device)
    output = PredictionFolder(args.output, args.images)
    stems = _stems_of_pictures(args.images, output.pictures)
    detector = read_detector(args)
    _warn_of_higher_thresholds(detector.cfg.model, args.score_thr)
    predictor = Predictor(detector, device, args.score_thr)

    images: list[dict[str, Any]] = []
    unreadable: list[dict[str, str]] = []
    output.clear()
    try:
        for path in _with_progress(list(stems)):
            try:
                image, size, detections = predictor(path)
            except Unreadable as reason:
                print(f'Cannot read {path}: {reason}.', file=sys.stderr)
                unreadable.append(dict(file=path, reason=str(reason)))
                continue
            entry: dict[str, Any] = dict(file=path, height=size[0], width=size[1], detections=detections.to_json())
            images.append(entry)
            if not args.no_pictures:
                picture = picture_of(image, size, detections, with_names=not args.no_names)
                entry['picture'] = output.save_picture(picture, stems[path])
    finally:  # What was found so far outlasts an interruption.
        output.save_json(dict(classes=detector.classes, score_thr=args.score_thr, images=images, unreadable=unreadable))

    count = sum(len(entry['detections']) for entry in images)
    print(f'{count} objects with a score of {args.score_thr:g} or more in {len(images)} images: {output.json}')
    if images and not args.no_pictures:
        print(f'Pictures: {output.pictures}')
    if unreadable:
        print(f'{len(unreadable)} files could not be read. They are listed under "unreadable".', file=sys.stderr)
    return 1 if unreadable else 0


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or get_device()).device
    except (AssertionError, RuntimeError) as error:
        reason = str(error).partition('\n')[0]
        raise InputError(f'cannot use the device {name!r}: {reason}') from None


def _warn_of_higher_thresholds(model: dict[str, Any], score_thr: float) -> None:
    for address, value in walk(model, ('model',)):
        if address[-1] == 'score_thr' and isinstance(value, float) and value > score_thr:
            option = f'{".".join(map(str, address))}={score_thr:g}'
            print(f'Warning: the model drops scores below {value:g}. Add --cfg-options {option}.', file=sys.stderr)


def _stems_of_pictures(inputs: Sequence[str], pictures: Path) -> dict[str, str]:
    """For each image, the path of its picture within ``pictures``, less the suffix. No two are alike."""
    stems: dict[str, str] = {}
    taken = set()
    for path, name in _listed(inputs, pictures):
        if path in stems:
            continue
        stem = plain = os.path.splitext(name)[0]
        number = 1
        while stem.casefold() in taken:
            number += 1
            stem = f'{plain}_{number}'
        stems[path] = stem
        taken.add(stem.casefold())
    return stems


def _listed(inputs: Sequence[str], pictures: Path) -> Iterator[tuple[str, str]]:
    """Each image's path, and its name within the folder that was given."""
    from ..datasets import images_under, what_is_there

    earlier = os.path.join(pictures.resolve(), '')
    for name in inputs:
        if not os.path.exists(name):
            raise InputError(f'{name} does not exist.')
        if not os.path.isdir(name):
            yield name, os.path.basename(name)
            continue
        paths = [path for path in images_under(name) if not os.path.realpath(path).startswith(earlier)]
        if not paths:
            raise InputError(f'{name} has no images. {what_is_there(name)}')
        yield from ((path, os.path.relpath(path, name)) for path in paths)


def _with_progress(paths: Sequence[str]) -> Iterator[str]:
    """A bar on a terminal, and a few lines in a log."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        for number, path in enumerate(progress.track(paths, description='Predicting'), 1):
            yield path
            if not console.is_terminal and number % -(-len(paths) // _LINES_OF_PROGRESS) == 0:
                print(f'{number} of {len(paths)} images', file=sys.stderr)
