"""Read a Pascal VOC label file."""

from __future__ import annotations

import math
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from .._outlines import bounds, corners
from ._class_names import ClassNames
from ._files import BadLine, read_text
from ._records import LabelledObject

_CORNERS = ('xmin', 'ymin', 'xmax', 'ymax')
_FLAGS = {'': False, '0': False, 'false': False, 'unspecified': False, '1': True, 'true': True}


class VocFile:
    """Its XML, with the line of each element. No entity is fetched from outside the file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._lines: dict[Element, int] = {}
        builder = TreeBuilder()
        parser = expat.ParserCreate()

        def start(tag: str, attributes: dict[str, str]) -> None:
            self._lines[builder.start(tag.lower(), attributes)] = parser.CurrentLineNumber

        parser.StartElementHandler = start
        parser.EndElementHandler = lambda tag: builder.end(tag.lower())
        parser.CharacterDataHandler = builder.data
        try:
            parser.Parse(read_text(path), True)
        except expat.ExpatError as error:
            reason = expat.ErrorString(error.code)
            raise BadLine(path, error.lineno, f'this is not XML: {reason}. Mend it, or save it again.') from None
        self._root = builder.close()
        # Another tool's XML would pass for an image without objects.
        if self._root.tag != 'annotation':
            raise self._fault(self._root, f'<{self._root.tag}> is not the <annotation> of Pascal VOC. Export as that.')

    def size(self) -> tuple[int, int] | None:
        """(h, w). Tools write 0 or nothing if they couldn't read it."""
        size = self._root.find('size')
        if size is None or not (_text(size, 'height') and _text(size, 'width')):
            return None
        height, width = round(self._number(size, 'height')), round(self._number(size, 'width'))
        return (height, width) if height and width else None

    def objects(self, names: ClassNames | None, origin: int) -> list[LabelledObject]:
        """``origin`` is the number of the first pixel. The ``<part>`` of an object, such as a hand, is none."""
        known = None if names is None else set(names.by_number.values())
        objects = []
        for element in self._root.findall('object'):
            name = _text(element, 'name')
            if not name:
                raise self._fault(element, 'the <object> has no <name>.')
            if names and known and name not in known:
                raise self._fault(element, f'the class {name!r} is not in {names.file}. Correct one of the two.')
            box = [value - origin for value in self._box(element)]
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


def _text(parent: Element, tag: str) -> str:
    return (parent.findtext(tag) or '').strip()


def _finite(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
