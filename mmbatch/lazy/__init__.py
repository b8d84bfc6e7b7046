"""Images that are rendered only at the end, and the targets that follow them.

``plan`` has the lazy image, ``backends`` renders it, and ``targets`` has the lazy sample, which holds one with its boxes,
masks and keypoints.
"""

from __future__ import annotations

__all__: list[str] = []
