"""How far an object, or the camera, moves between two frames."""

import math
from typing import Any

import numpy as np

_LEAST_SIDE = 96  # smaller frames are enlarged, because DIS matches patches of 8 pixels

# The camera moves if most tiles of a 4×4 grid do. A tile moves if most of its textured pixels do.
_TILES = 4
_LEAST_TEXTURE = 6  # levels of grey between neighbouring pixels
_LEAST_FLOW = 0.5  # pixels
_TEXTURED_TILE_SHARE = 0.01
_MOVING_PIXELS_SHARE = 0.6
_MOVING_TILES_SHARE = 0.8
_LEAST_MOVING_TILES = 8

_SMALL_OBJECT_PIXELS = 4096
_SHIFT_PENALTY = 0.5  # added to each pixel's squared error, per squared pixel of shift
_REFINING_STEPS = 4
_MOST_REFINEMENT = 0.75  # pixels


class Flow:
    """OpenCV's DIS optical flow (Kroeger et al. 2016). Frames are uint8 (H, W, 3), and motions are (dx, dy)."""

    def __init__(self, cv2: Any) -> None:
        self._cv2 = cv2
        self._dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._dis.setFinestScale(1)

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the flow (H, W, 2) of each pixel of the first frame."""
        cv2 = self._cv2
        height, width = first.shape[:2]
        zoom = math.ceil(_LEAST_SIDE / min(height, width))
        greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (first, second)]
        enlarged = [cv2.resize(grey, None, fx=zoom, fy=zoom) for grey in greys]
        flow = self._dis.calc(*enlarged, None)
        return cv2.resize(flow, (width, height), interpolation=cv2.INTER_AREA) / zoom

    def camera_moves(self, frame: np.ndarray, flow: np.ndarray) -> bool:
        """Tell whether what has texture moves in most parts of the frame."""
        cv2 = self._cv2
        grey = cv2.blur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (3, 3))
        has_texture = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > _LEAST_TEXTURE
        moves = flow[..., 0] ** 2 + flow[..., 1] ** 2 > _LEAST_FLOW**2
        textured_share = self._share_of_each_tile(has_texture)
        moving_share = self._share_of_each_tile(has_texture & moves)
        textured_tiles = textured_share > _TEXTURED_TILE_SHARE
        moving_tiles = textured_tiles & (moving_share > _MOVING_PIXELS_SHARE * textured_share)
        return bool(moving_tiles.sum() >= max(_LEAST_MOVING_TILES, _MOVING_TILES_SHARE * textured_tiles.sum()))

    def of_object(self, first: np.ndarray, second: np.ndarray, mask: np.ndarray, flow: np.ndarray) -> np.ndarray:
        """Return the motion of the object under a bool mask of the first frame.

        That is the mean flow under the mask. DIS blurs a small object's flow into the background's, so for a small
        object the shift that best fits its pixels is taken instead, if it fits clearly better than no shift.
        """
        cv2 = self._cv2
        mean_flow = flow[mask].mean(axis=0)
        if mask.sum() > _SMALL_OBJECT_PIXELS:
            return mean_flow
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        box = np.s_[top : top + height, left : left + width]
        reach = int(np.abs(mean_flow).max() * 1.5) + 8  # the longest shift that is tried
        padded = cv2.copyMakeBorder(second, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
        search_area = padded[top : top + height + 2 * reach, left : left + width + 2 * reach]

        errors = cv2.matchTemplate(search_area, first[box], cv2.TM_SQDIFF, mask=mask[box].astype(np.uint8))
        squared_shifts = np.arange(-reach, reach + 1) ** 2
        errors += _SHIFT_PENALTY * mask.sum() * (squared_shifts + squared_shifts[:, None])  # ties go to the shortest
        y, x = np.unravel_index(errors.argmin(), errors.shape)
        is_within_reach = 0 < x < 2 * reach and 0 < y < 2 * reach
        is_doubtful = (x, y) != (reach, reach) and errors[y, x] > 0.5 * errors[reach, reach]
        if not is_within_reach or is_doubtful:
            return mean_flow
        return self._refine(first[box], search_area, mask[box], start=np.array([x, y], np.float32)) - reach

    def _share_of_each_tile(self, mask: np.ndarray) -> np.ndarray:
        return self._cv2.resize(mask.astype(np.float32), (_TILES, _TILES), interpolation=self._cv2.INTER_AREA)

    def _refine(self, patch: np.ndarray, search_area: np.ndarray, mask: np.ndarray, *, start: np.ndarray) -> np.ndarray:
        """Find the (x, y) of a patch's corner to a fraction of a pixel, by damped Lucas-Kanade steps from `start`."""
        height, width = mask.shape
        corner = start.copy()
        picture = search_area.astype(np.float32)
        inner = np.s_[1:-1, 1:-1]  # the window has a margin of one pixel, for its gradients
        for _ in range(_REFINING_STEPS):
            centre = tuple((corner + (np.array([width, height], np.float32) - 1) / 2).tolist())
            window = self._cv2.getRectSubPix(picture, (width + 2, height + 2), centre)
            gradients = np.gradient(window, axis=(1, 0))
            jacobian = np.stack([gradient[inner][mask].ravel() for gradient in gradients], axis=1)
            residuals = (patch - window[inner])[mask].ravel()
            damping = np.eye(2) * len(residuals) / 10
            step = np.linalg.solve(jacobian.T @ jacobian + damping, jacobian.T @ residuals)
            corner = np.clip(corner + step, start - _MOST_REFINEMENT, start + _MOST_REFINEMENT)
        return corner
