"""Images that are rendered only at the end, and the targets that follow them.

``plan`` has the lazy image, and ``backends`` renders it. ``targets`` has the lazy sample: a lazy image with its boxes,
masks and keypoints.
"""

from __future__ import annotations

__all__: list[str] = []
