"""Read Pascal VOC's labels: an XML file for each image."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from .._class_names import ClassNames
from .._files import read_text
from .._messages import BadLine
from .._outlines import bounds, corners
from .._records import LabelledImage, LabelledObject, LabelSet, packed
from ._reader import LabelFile, Reader

_CORNERS = ('xmin', 'ymin', 'xmax', 'ymax')
_SOURCE_FIELDS = ('database', 'annotation', 'image')
_FLAGS = {'': False, '0': False, 'false': False, 'unspecified': False, '1': True, 'true': True}


class VocReader(Reader):
    title = 'Pascal VOC'
    suffix = '.xml'
    _tool_counts_from_zero = False

    def read_file(self, path: str) -> LabelFile:
        file = _VocFile(path)
        self._tool_counts_from_zero |= file.tool_counts_from_zero
        return LabelFile(file.size(), file.objects(self.names_for(path)))

    def finish(self, labels: LabelSet) -> LabelSet:
        """Count the corners from 0. VOC counts them from 1, but not every tool does."""
        counts_from_zero = self._tool_counts_from_zero or _begin_at_zero(labels.images)
        origin = int(not counts_from_zero) if self.options.origin is None else self.options.origin
        for image in labels.images:
            image.objects[:] = [item.shifted(-origin) for item in image.objects]
        return labels._replace(counts_from_zero=counts_from_zero)


class _VocFile:
    """The XML of a label file, with the line of each element. A file that declares an entity is refused."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._lines: dict[Element, int] = {}
        builder = TreeBuilder()
        parser = expat.ParserCreate()

        def start(tag: str, attributes: dict[str, str]) -> None:
            self._lines[builder.start(tag.lower(), attributes)] = parser.CurrentLineNumber

        def refuse_entity(*_: object) -> None:
            raise BadLine(path, parser.CurrentLineNumber, 'it declares an entity. Write the text in its place.')

        parser.EntityDeclHandler = refuse_entity
        parser.StartElementHandler = start
        parser.EndElementHandler = lambda tag: builder.end(tag.lower())
        parser.CharacterDataHandler = builder.data
        try:
            # Given text, expat ignores the declared encoding, which is often not the UTF-8 that a tool wrote.
            parser.Parse(read_text(path), True)
        except expat.ExpatError as error:
            reason = expat.ErrorString(error.code)
            raise BadLine(path, error.lineno, f'this is not XML: {reason}. Mend it, or save it again.') from None
        self._root = builder.close()
        # Another tool's XML would pass for an image without objects.
        if self._root.tag != 'annotation':
            raise self._fault(self._root, f'<{self._root.tag}> is not the <annotation> of Pascal VOC. Export as that.')

    def size(self) -> tuple[int, int] | None:
        """The (h, w) that the file states. Tools write 0 or nothing if they couldn't read the image."""
        size = self._root.find('size')
        if size is None or not (_text(size, 'height') and _text(size, 'width')):
            return None
        height, width = round(self._number(size, 'height')), round(self._number(size, 'width'))
        return (height, width) if height and width else None

    @property
    def tool_counts_from_zero(self) -> bool:
        """Whether Label Studio or CVAT wrote it. CVAT doesn't name itself, but its ``<source>`` is always the same."""
        is_from_cvat = all(_text(self._root, f'source/{tag}') == 'Unknown' for tag in _SOURCE_FIELDS)
        return is_from_cvat or _text(self._root, 'owner/name') == 'Label Studio'

    def objects(self, names: ClassNames | None) -> list[LabelledObject]:
        """The objects, with their corners as written. A ``<part>``, such as a hand, is no object."""
        known = None if names is None else set(names.by_number.values())
        objects = []
        for element in self._root.findall('object'):
            name = _text(element, 'name')
            if not name:
                raise self._fault(element, 'the <object> has no <name>.')
            if names and known and name not in known:
                raise self._fault(element, f'the class {name!r} is not in {names.file}. Correct one of the two.')
            box = self._box(element)
            angle = self._rotation(element)
            rotated = corners(box, angle) if angle else None
            objects.append(
                LabelledObject(
                    self._lines[element],
                    name,
                    bounds(rotated) if rotated else box,
                    self._path,
                    corners=rotated,
                    ignored_as='difficult' if self._is_difficult(element) else None,
                    packed_segmentation=_polygons(element),
                    unread='keypoints' if element.find('keypoints') is not None else None,
                )
            )
        return objects

    def _box(self, element: Element) -> list[float]:
        box = element.find('bndbox')
        if box is None:
            raise self._fault(element, 'the <object> has no <bndbox>.')
        left, top, right, bottom = (self._number(box, tag) for tag in _CORNERS)
        if right < left or bottom < top:
            raise self._fault(box, 'the box ends before it begins. xmax and ymax are its far corner, not its size.')
        return [left, top, right, bottom]

    def _rotation(self, element: Element) -> float:
        """CVAT writes a rotated rectangle without its rotation, and the angle as an attribute."""
        for attribute in element.findall('attributes/attribute'):
            if _text(attribute, 'name') == 'rotation':
                return _finite(_text(attribute, 'value')) or 0
        return 0

    def _is_difficult(self, element: Element) -> bool:
        text = _text(element, 'difficult')
        if text.lower() not in _FLAGS:
            raise self._fault(element, f'<difficult> must be 0 or 1, but is {text!r}.')
        return _FLAGS[text.lower()]

    def _number(self, parent: Element, tag: str) -> float:
        number = _finite(_text(parent, tag))
        if number is None:
            raise self._fault(parent, f'<{tag}> in <{parent.tag}> must be a number, but is {_text(parent, tag)!r}.')
        return number

    def _fault(self, element: Element, fault: str) -> BadLine:
        return BadLine(self._path, self._lines[element], fault)


def _begin_at_zero(images: Sequence[LabelledImage]) -> bool:
    """Whether corners before pixel 1 outnumber those that are just past the image, if it begins at 0."""
    before = past = 0
    for image in images:
        for left, top, right, bottom in (item.box for item in image.objects if not item.corners):
            before += 0 <= left < 1 or 0 <= top < 1
            past += image.size is not None and (bottom == image.size[0] + 1 or right == image.size[1] + 1)
    return before > past


def _polygons(element: Element) -> bytes | None:
    """Roboflow writes ``<x1>``, ``<y1>``, ``<x2>`` and so on, and LabelMe an ``<x>`` and a ``<y>`` in each ``<pt>``."""
    polygons = []
    for polygon in element.findall('polygon'):
        fields = [field for field in polygon.iter() if re.fullmatch(r'[xy]\d*', field.tag)]
        numbers = [_finite(field.text or '') for field in fields]
        if None in numbers or [field.tag[0] for field in fields] != ['x', 'y'] * (len(fields) // 2):
            return None
        polygons.append(numbers)
    return packed(polygons) if polygons else None


def _text(parent: Element, tag: str) -> str:
    return (parent.findtext(tag) or '').strip()


def _finite(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
