"""What a JPEG's header says of the sizes at which it can be decoded."""

from __future__ import annotations

import io

import cv2
from PIL.JpegImagePlugin import JpegImageFile

from ..structures import Size

REDUCTIONS = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}
"""The flag to add to OpenCV's others for each divisor, largest first."""


def reducible_size(content: bytes) -> Size | None:
    """Return the size as stored, before any EXIF turn, or None unless it is a JPEG that a decoder can reduce."""
    try:
        # Image.open would refuse a photo of many pixels, which is just what a reduction is for.
        header = JpegImageFile(io.BytesIO(content))
    except (SyntaxError, OSError, ValueError):  # Pillow's words for another format, and for a damaged header.
        return None
    is_lossless = not header.quantization
    return None if is_lossless else (header.height, header.width)


def reduced(size: Size, divisor: int) -> Size:
    """Return the size at which an image of ``size`` is decoded."""
    height, width = size
    return -(-height // divisor), -(-width // divisor)
