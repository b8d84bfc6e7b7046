"""What the transforms build and the renderers carry out. Private.

Coordinates are continuous pixels, ``(x, y)``: an image spans ``[0, W] x [0, H]`` and its first pixel's centre is at
``(0.5, 0.5)``. Sizes are ``(height, width)``. Everything here is immutable, so a cache may simply keep a reference.
"""

__all__: list[str] = []
