"""The folder that ``mmbatch predict`` writes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image

from .._errors import InputError

_JPEG_QUALITY = 90
_LONGEST_JPEG_SIDE = 65_500
_KEYS = {'classes', 'score_thr', 'images', 'unreadable'}


class PredictionFolder:
    """What an earlier call wrote there may be replaced. Where a file of the user's is in the way, this raises."""

    def __init__(self, path: Path, inputs: Sequence[str]) -> None:
        from ..datasets import images_under

        self._path = path
        self.json = path / 'detections.json'
        self.pictures = path / 'pictures'
        for name in inputs:
            place = Path(name).resolve()
            if self.pictures.resolve() in (place, *place.parents):
                raise InputError(f'{name} lies where the pictures would be written. Choose another --output.')
        self._earlier = set(map(Path, images_under(str(self.pictures))))
        if others := self._earlier - self._listed_pictures():
            raise _in_the_way(min(others))

    def clear(self) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        for picture in self._earlier:
            picture.unlink()

    def save_picture(self, picture: Image, stem: str) -> str:
        """Return its path within the folder."""
        suffix = '.jpg' if max(picture.size) <= _LONGEST_JPEG_SIDE else '.png'
        file = self.pictures / (stem + suffix)
        file.parent.mkdir(parents=True, exist_ok=True)
        picture.save(file, quality=_JPEG_QUALITY)
        return file.relative_to(self._path).as_posix()

    def save_json(self, content: dict[str, Any]) -> None:
        self.json.write_text(json.dumps(content, ensure_ascii=False), encoding='utf-8', errors='backslashreplace')

    def _listed_pictures(self) -> set[Path]:
        if not self.json.exists():
            return set()
        try:
            content = json.loads(self.json.read_bytes())
        except ValueError:
            content = None
        if not isinstance(content, dict) or not content.keys() >= _KEYS:
            raise _in_the_way(self.json)
        return {self._path / entry['picture'] for entry in content['images'] if 'picture' in entry}


def _in_the_way(file: Path) -> InputError:
    return InputError(f'{file} is not from mmbatch predict, or not from a call that ended. Choose another --output.')
