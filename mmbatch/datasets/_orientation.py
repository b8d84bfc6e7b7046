"""EXIF orientation. OpenCV decodes a photo upright, but some tools label its pixels as they are stored."""

from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image
from pycocotools import mask as run_length

# For each EXIF code, the way from stored to upright: swap the axes, then mirror x, then mirror y.
_STEPS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True)
class Orientation:
    """How an image file's stored pixels become upright. Sizes are (h, w)."""

    stored_size: tuple[int, int]
    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def of_file(cls, path: str) -> 'Orientation':
        """Reads the header alone."""
        with Image.open(path) as image:
            # getexif() decodes a whole PNG in search of a late chunk.
            code = image.getexif().get(ExifTags.Base.Orientation, 1) if 'exif' in image.info else 1
            return cls((image.height, image.width), *_STEPS.get(code, ()))

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.stored_size
        return (width, height) if self.swap else (height, width)

    @property
    def is_turned(self) -> bool:
        return self.swap or self.mirror_x or self.mirror_y

    def upright_box(self, box: list[float]) -> list[float]:
        return np.sort(self._points(box), axis=0).ravel().tolist()

    def upright_mask(self, mask: list | dict) -> list | dict:
        """``mask`` is a COCO segmentation: polygons or a run-length code."""
        if isinstance(mask, list):
            return [self._points(polygon).ravel().tolist() for polygon in mask]
        code = run_length.frPyObjects(mask, *mask['size']) if isinstance(mask['counts'], list) else mask
        pixels = run_length.decode(code).T if self.swap else run_length.decode(code)
        pixels = pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]
        # mmdet ignores an object whose counts are bytes.
        return dict(size=list(pixels.shape), counts=run_length.encode(np.asfortranarray(pixels))['counts'].decode())

    def _points(self, coordinates: list[float]) -> np.ndarray:
        points = np.reshape(coordinates, (-1, 2))[:, :: -1 if self.swap else 1]
        return np.where([self.mirror_x, self.mirror_y], self.size[::-1] - points, points)
