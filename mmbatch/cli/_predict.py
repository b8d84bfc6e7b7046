"""``mmbatch predict``: find objects in files and folders, and write pictures and JSON."""

from __future__ import annotations

import json
import os.path
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from PIL.Image import Image
from rich.console import Console
from rich.progress import track

from .._utils import PICTURE_MARK, InputError, check_output, is_own_picture, save_picture, walk
from ..config import read_config_file, require_text_encoder, tune_for_checkpoint, value_at
from ._arguments import read_detector
from ._drawing import Font, picture_of

_LONGEST_JPEG_SIDE = 65_500
_WRITER = 'mmbatch predict'
# What the heads, and the kinds of NMS, call the least score that they keep.
_THRESHOLDS = ('score_thr', 'conf_thr', 'filter_thr', 'score_threshold', 'min_score')
_BETWEEN_PHRASES = re.compile(r'[,\uff0c]|\s\.(?!\S)')  # mmdet's own prompts are written 'bench . car .'


class _OutputFolder:
    """The folder for the results. Those of an earlier call are replaced, but a file of the user's raises an error."""

    def __init__(self, path: Path, inputs: Sequence[str]) -> None:
        from ..datasets.labels import images_under

        self._path = path
        self.json = path / 'detections.json'
        self.pictures = path / 'pictures'
        for name in inputs:
            place = Path(name).resolve()
            if self.pictures.resolve() in (place, *place.parents):
                raise InputError(f'{name} lies where the pictures would be written. Choose another --output.')
        check_output(self.json, mark=f'"written_by": "{_WRITER}"'.encode())
        self._earlier = images_under(str(self.pictures))
        for picture in self._earlier:
            check_output(picture, mark=PICTURE_MARK)

    def clear(self) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        for picture in self._earlier:
            Path(picture).unlink()

    def save_picture(self, picture: Image, stem: str) -> str:
        """Write a picture, and return its path within the folder."""
        suffix = '.jpg' if max(picture.size) <= _LONGEST_JPEG_SIDE else '.png'
        file = self.pictures / (stem + suffix)
        check_output(file, mark=PICTURE_MARK)  # A hidden one was not listed.
        save_picture(picture, file)
        return file.relative_to(self._path).as_posix()

    def save_json(self, content: dict[str, Any]) -> None:
        text = json.dumps({'written_by': _WRITER, **content}, ensure_ascii=False)
        self.json.write_text(text, encoding='utf-8', errors='backslashreplace')


def run(args: Namespace) -> int:
    from ._detections import CannotPredict, Predictor  # It needs mmdet.

    if not 0 <= args.score_thr <= 1:
        raise InputError(f'--score-thr must be from 0 to 1, but is {args.score_thr:g}.')
    prompt = _phrases(args.prompt)
    device = _device(args.device)
    output = _OutputFolder(args.output, args.images)
    stems = _stems_of_pictures(args.images)
    cfg = read_config_file(args.config, args.cfg_options)
    if prompt:
        require_text_encoder(cfg, '--prompt')
    if changed := tune_for_checkpoint(cfg, args.checkpoint, args.imgsz):
        print(changed)
    _lower_thresholds(cfg, args)
    detector = read_detector(cfg, args.checkpoint)
    predictor = Predictor(detector, device, args.score_thr, prompt)
    font = Font(() if args.no_pictures or args.no_names else predictor.classes)
    settings: dict[str, Any] = dict(classes=predictor.classes, score_thr=args.score_thr)
    if predictor.phrases:
        settings['prompt'] = predictor.phrases

    images: list[dict[str, Any]] = []
    unreadable: list[dict[str, str]] = []
    output.clear()
    try:
        for path in track(list(stems), 'Predicting', console=Console(stderr=True)):
            try:
                image, size, detections = predictor(path)
            except CannotPredict as reason:
                print(f'Cannot read {path}: {reason}.', file=sys.stderr)
                unreadable.append(dict(file=path, reason=str(reason)))
                continue
            entry: dict[str, Any] = dict(file=path, height=size[0], width=size[1], detections=detections.to_json())
            images.append(entry)
            if not args.no_pictures:
                shown = detections._replace(names=list(map(font.legible, detections.names)))
                picture = picture_of(image, size, shown, with_names=not args.no_names, font=font.path)
                entry['picture'] = output.save_picture(picture, stems[path])
    finally:  # What was found so far outlasts an interruption.
        output.save_json(dict(settings, images=images, unreadable=unreadable))

    count = sum(len(entry['detections']) for entry in images)
    print(f'{count} objects with a score of {args.score_thr:g} or more in {len(images)} images: {output.json}')
    if images and not args.no_pictures:
        print(f'Pictures: {output.pictures}')
    if unreadable:
        print(f'{len(unreadable)} files could not be read. They are listed under "unreadable".', file=sys.stderr)
    return 1 if unreadable else 0


def _phrases(prompt: str | None) -> list[str]:
    """Return the phrases of ``--prompt``, each once."""
    if prompt is None:
        return []
    phrases = [' '.join(part.split()) for part in _BETWEEN_PHRASES.split(prompt)]
    if not any(phrases):
        raise InputError('--prompt has no phrase. Separate them by commas, as in --prompt "red cell, platelet".')
    return list(dict.fromkeys(filter(None, phrases)))


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or get_device()).device
    except (AssertionError, RuntimeError) as error:
        reason = str(error).partition('\n')[0]
        raise InputError(f'cannot use the device {name!r}: {reason}') from None


def _lower_thresholds(cfg: Config, args: Namespace) -> None:
    """Let the model keep all that ``--score-thr`` asks for. Its proposals stay as they are."""
    for key_path, value in list(walk(cfg.get('model'), ('model',))):
        is_for_testing = ('test_cfg' in key_path and 'rpn' not in key_path) or len(key_path) == 2
        if is_for_testing and key_path[-1] in _THRESHOLDS and isinstance(value, float) and value > args.score_thr:
            key = '.'.join(map(str, key_path))
            if key in (args.cfg_options or ()):
                raise InputError(f'{key} follows --score-thr here. Pass --score-thr {value:g} in its place.')
            value_at(cfg, key_path[:-1])[key_path[-1]] = args.score_thr


def _stems_of_pictures(inputs: Sequence[str]) -> dict[str, str]:
    """Return for each image the path of its picture within ``pictures/``, less the suffix. No two are alike."""
    stems: dict[str, str] = {}
    taken = set()
    for path, name in _find_images(inputs):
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


def _find_images(inputs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each image's path, and its name within the folder that was given."""
    from ..datasets.labels import images_under, what_is_there

    for name in inputs:
        if not os.path.exists(name):
            raise InputError(f'{name} does not exist.')
        if not os.path.isdir(name):
            yield name, os.path.basename(name)
            continue
        paths = [path for path in images_under(name) if not is_own_picture(path)]
        if not paths:
            raise InputError(f'{name} has no images, and videos are not read. {what_is_there(name)}')
        yield from ((path, os.path.relpath(path, name)) for path in paths)
