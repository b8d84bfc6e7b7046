"""What a format with a label file for each image has to provide."""

from __future__ import annotations

import os.path
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from .._class_names import ClassNames, NameFiles, find_names
from .._records import LabelledObject, LabelSet


class ReaderOptions(NamedTuple):
    """The user's settings that concern a reader. :class:`PairedSource` describes them."""

    name_files: NameFiles
    origin: int | None
    kpt_shape: Sequence[int] | None
    rows: str | None


class LabelFile(NamedTuple):
    """The labels of one image."""

    size: tuple[int, int] | None
    """The (h, w) of the image, if the file states it."""
    objects: list[LabelledObject]
    left_out: tuple[str, ...] = ()
    shown: str | None = None
    """This and ``left_out`` are those of :class:`LabelledImage`."""


class Reader(ABC):
    """Reads the label files of one split. A format sets ``title`` and ``suffix``, and implements :meth:`read_file`.

    Attributes:
        title: What messages call the format.
        suffix: That of its files, in lower case and with the dot. No two formats may have the same.
        has_class_numbers: Whether its files give a class by its number, and not by its name.
        names_by_folder: For each folder of label files, the list of classes that applies, if there is one.
    """

    title: ClassVar[str]
    suffix: ClassVar[str]
    has_class_numbers: ClassVar[bool] = False

    def __init__(self, label_folders: Sequence[str], options: ReaderOptions) -> None:
        self.options = options
        # Folders that were labelled apart may number their classes differently.
        self.names_by_folder = {
            folder: find_names(folder, options.name_files, self.has_class_numbers) for folder in label_folders
        }

    @classmethod
    def own_files(cls, folder: str, names: Sequence[str]) -> list[str]:
        """Those of a folder's files with the format's suffix that are in the format."""
        return list(names)

    @abstractmethod
    def read_file(self, path: str) -> LabelFile:
        """Read one image's file, and raise ``InputError`` at a fault in it.

        Each object needs its ``position`` in the file, its ``class_name``, its ``box`` in pixels from 0, and ``path``
        as its ``label_file``. An outline is ``packed_segmentation=packed(polygons)``.
        """

    def finish(self, labels: LabelSet) -> LabelSet:
        """Check or change what only all the files of a split together show."""
        return labels

    def dependencies(self) -> object:
        """All that the labels depend on besides their own files and the options. The cache compares it."""
        return self.names_by_folder

    def names_for(self, path: str) -> ClassNames | None:
        """The list of classes that applies to a label file."""
        return self.names_by_folder[os.path.dirname(path)]
