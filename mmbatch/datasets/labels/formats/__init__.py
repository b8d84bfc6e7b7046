"""The label formats, each in a file of its own.

COCO has one file for a whole split. The other formats have a file for each image. To add one of those, subclass
:class:`Reader` in a new file here, and give it a line in ``FORMATS``. Finding its splits, pairing its files with the
images, caching and the checks then follow from that table.
"""

from __future__ import annotations

from ._coco import read_coco_file
from ._labelme import LabelMeReader, has_image, has_objects, image_file, is_labelme_file
from ._reader import LabelFile, Reader, ReaderOptions
from ._voc import VocReader
from ._yolo import YoloReader

FORMATS: dict[str, type[Reader]] = {
    'yolo': YoloReader,
    'voc': VocReader,
    'labelme': LabelMeReader,
}
"""The formats that have a file for each image, by their value of the setting ``format``."""

__all__: list[str] = []
