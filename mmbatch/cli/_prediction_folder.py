"""The folder that ``mmbatch predict`` writes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image

from .._errors import InputError
from .._outputs import PICTURE_MARK, check_output, save_picture

_LONGEST_JPEG_SIDE = 65_500
_WRITER = 'mmbatch predict'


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
        check_output(self.json, mark=f'"written_by": "{_WRITER}"'.encode())
        self._earlier = images_under(str(self.pictures))
        for picture in self._earlier:
            check_output(picture, mark=PICTURE_MARK)

    def clear(self) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        for picture in self._earlier:
            Path(picture).unlink()

    def save_picture(self, picture: Image, stem: str) -> str:
        """Return its path within the folder."""
        suffix = '.jpg' if max(picture.size) <= _LONGEST_JPEG_SIDE else '.png'
        file = self.pictures / (stem + suffix)
        check_output(file, mark=PICTURE_MARK)  # A hidden one was not listed.
        save_picture(picture, file)
        return file.relative_to(self._path).as_posix()

    def save_json(self, content: dict[str, Any]) -> None:
        text = json.dumps({'written_by': _WRITER, **content}, ensure_ascii=False)
        self.json.write_text(text, encoding='utf-8', errors='backslashreplace')
