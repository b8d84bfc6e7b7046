"""Give a twin and its original the same random parameters, in whatever order they draw them."""

import contextlib
from unittest import mock

import cv2
import numpy as np
from mmcv.image.geometric import cv2_interp_codes

SHARES = [0.15, 0.55, 0.85]


class Fixed:
    """Stands in for numpy's generators, old and new. Each draw lies at the same share of its range."""

    def __init__(self, share):
        self.share = share

    def uniform(self, low=0, high=1, size=None):
        value = low + self.share * (high - low)
        return value if size is None else np.full(size, value)

    def random(self, size=None):
        return self.uniform(size=size)

    def integers(self, low, high=None, size=None, endpoint=False):
        if high is None:
            low, high = 0, low
        return np.floor(self.uniform(low, np.add(high, endpoint), size)).astype(int)[()]

    def beta(self, alpha, beta):
        return self.share

    def permutation(self, items):
        """Turn the order by the share."""
        items = np.arange(items) if isinstance(items, int) else np.asarray(items)
        return np.roll(items, -int(self.share * len(items)))

    def shuffle(self, items):
        items[:] = [items[index] for index in self.permutation(len(items))]

    def choice(self, options, size=None, replace=True, p=None):
        if p is not None:
            return options[np.searchsorted(np.cumsum(p), self.share)]
        return self.permutation(options)[0 if size is None else slice(size)]

    @contextlib.contextmanager
    def patched(self):
        """Put this in the place of ``np.random``, which the stock steps draw from.

        They also get a nearest neighbour that goes by pixel centres, as ours does. mmcv's own leaves masks up to a
        pixel off their image, and a comparison that allowed for that would pass a shift.
        """
        draws = mock.patch.multiple(
            np.random,
            uniform=self.uniform,
            random=self.random,
            random_sample=self.random,
            rand=self.random,
            randint=self.integers,
            beta=self.beta,
            permutation=self.permutation,
            shuffle=self.shuffle,
            choice=self.choice,
        )
        with draws, mock.patch.dict(cv2_interp_codes, nearest=cv2.INTER_NEAREST_EXACT):
            yield
