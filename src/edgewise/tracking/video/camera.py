"""Camera motion from pictures: corners of the background, followed by optical flow."""

from typing import Any

import cv2
import numpy as np

from edgewise.arrays import Doubles, Picture
from edgewise.tracking.frames import NO_WARP

WORKING_PIXELS = 384 * 288
CORNERS, LEAST_CORNERS = 120, 12
TOLERANCE_PIXELS = 0.7
LEAST_AGREEMENT = 0.4


class Camera:
    def __init__(self) -> None:
        self._grey: Any = None
        self._corners: Any = None

    def motion(self, picture: Picture, boxes: Doubles) -> Doubles:
        """Return the warp from the last picture into this one, or `NO_WARP` where the background does not show it."""
        shrink = max(1, round((picture.shape[0] * picture.shape[1] / WORKING_PIXELS) ** 0.5))
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        grey = cv2.resize(grey, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
        warp = self._follow(grey)
        warp[:, 2] *= shrink

        background = np.full_like(grey, 255)
        # The margin keeps the corners of the objects themselves out.
        for left, top, right, bottom in (np.nan_to_num(boxes) / shrink + (-4, -4, 5, 5)).clip(0, 1e6).astype(int):
            background[top:bottom, left:right] = 0
        self._grey, self._corners = grey, cv2.goodFeaturesToTrack(grey, CORNERS, 0.01, 12, mask=background)
        return warp

    def _follow(self, grey: Any) -> Doubles:
        if self._corners is None or len(self._corners) < LEAST_CORNERS or self._grey.shape != grey.shape:
            return NO_WARP
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            self._grey, grey, self._corners, self._corners.copy(), winSize=(15, 15)
        )
        if (found := found[:, 0] == 1).sum() < LEAST_CORNERS:
            return NO_WARP
        warp, agreeing = cv2.estimateAffinePartial2D(
            self._corners[found], moved[found], ransacReprojThreshold=TOLERANCE_PIXELS
        )
        enough = warp is not None and agreeing.sum() >= max(LEAST_CORNERS, LEAST_AGREEMENT * found.sum())
        return np.asarray(warp, np.float64) if enough and 0.5 < np.linalg.det(warp[:, :2]) < 2 else NO_WARP
