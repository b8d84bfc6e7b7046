"""What a JPEG's header says of the sizes at which it can be decoded."""

from __future__ import annotations

import struct

import cv2

from ..structures import Size

REDUCTIONS = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}
"""The flag to add to OpenCV's others for each divisor, largest first."""

_START = b'\xff\xd8'
_MARK = 0xFF
_SCAN = 0xDA
# Baseline, extended and progressive frames, with Huffman or arithmetic coding. A lossless one is never reduced.
_REDUCIBLE_FRAMES = frozenset({0xC0, 0xC1, 0xC2, 0xC9, 0xCA})
_SEGMENT = struct.Struct('>BBHxHH')  # The mark, the kind and the length. For a frame, then the height and width.


def reducible_size(content: bytes) -> Size | None:
    """Return the size as stored, before any EXIF turn, or None unless it is a JPEG that a decoder can reduce.

    Pillow takes ten times as long, as it reads all the metadata.
    """
    if not content.startswith(_START):
        return None
    place = len(_START)
    while 0 <= place <= len(content) - _SEGMENT.size:
        mark, kind, length, height, width = _SEGMENT.unpack_from(content, place)
        if mark != _MARK or kind in (_MARK, 0):  # Decoders skip padding and stray bytes between segments.
            place = content.find(_MARK, place + 1)
        elif kind in _REDUCIBLE_FRAMES:
            return (height, width) if height and width else None
        elif kind == _SCAN:
            return None
        else:
            place += 2 + length
    return None


def reduced(size: Size, divisor: int) -> Size:
    """Return the size at which an image of ``size`` is decoded."""
    height, width = size
    return -(-height // divisor), -(-width // divisor)
