"""How far an object, or the camera, moves between two frames."""

from typing import Any

import numpy as np

_LEAST_SIDE, _TILES, _SMALL = 96, 4, 4096


class Flow:
    """OpenCV's DIS flow (Kroeger et al. 2016), on small frames after enlarging them."""

    def __init__(self, cv2: Any) -> None:
        self._cv2, self._dis = cv2, cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._dis.setFinestScale(1)

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(H, W, 2), as (dx, dy)."""
        cv2, zoom = self._cv2, -(-_LEAST_SIDE // min(first.shape[:2]))
        greys = [cv2.resize(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), None, fx=zoom, fy=zoom) for x in (first, second)]
        return cv2.resize(self._dis.calc(*greys, None), first.shape[1::-1], interpolation=cv2.INTER_AREA) / zoom

    def camera_moves(self, frame: np.ndarray, flow: np.ndarray) -> bool:
        """Whether what has texture moves in most parts of the frame."""
        cv2 = self._cv2
        grey = cv2.blur(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (3, 3))
        has_texture = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 6
        moves = has_texture & (flow[..., 0] ** 2 + flow[..., 1] ** 2 > 0.5**2)
        textured, moving = (
            cv2.resize(x.astype(np.float32), (_TILES, _TILES), interpolation=cv2.INTER_AREA)
            for x in (has_texture, moves)
        )
        counts = textured > 0.01
        return bool((counts & (moving > 0.6 * textured)).sum() >= max(8, 0.8 * counts.sum()))

    def of_object(self, first: np.ndarray, second: np.ndarray, mask: np.ndarray, flow: np.ndarray) -> np.ndarray:
        """The mean flow under the mask. DIS blurs a small thing's into the ground's, so a shift that fits wins."""
        cv2, mean = self._cv2, flow[mask].mean(axis=0)
        if mask.sum() > _SMALL:
            return mean
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        reach, box = int(np.abs(mean).max() * 1.5) + 8, np.s_[top : top + height, left : left + width]
        around = cv2.copyMakeBorder(second, *[reach] * 4, cv2.BORDER_REPLICATE)
        around = around[top : top + height + 2 * reach, left : left + width + 2 * reach]
        errors = cv2.matchTemplate(around, first[box], cv2.TM_SQDIFF, mask=mask[box].astype(np.uint8))
        offsets = np.arange(-reach, reach + 1) ** 2
        errors += 0.5 * mask.sum() * (offsets + offsets[:, None])  # of equal fits, the shortest
        y, x = np.unravel_index(errors.argmin(), errors.shape)
        if not (0 < x < 2 * reach and 0 < y < 2 * reach) or (
            (x, y) != (reach, reach) and errors[y, x] > 0.5 * errors[reach, reach]
        ):
            return mean
        return self._refined(first[box], around, mask[box], np.array([x, y], np.float32)) - reach

    def _refined(self, patch: np.ndarray, around: np.ndarray, mask: np.ndarray, corner: np.ndarray) -> np.ndarray:
        """To a fraction of a pixel, by Lucas and Kanade's steps."""
        height, width = mask.shape
        place, picture = corner.copy(), around.astype(np.float32)
        for _ in range(4):
            centre = tuple((place + (np.array([width, height], np.float32) - 1) / 2).tolist())
            found = self._cv2.getRectSubPix(picture, (width + 2, height + 2), centre)
            slopes = np.stack([slope[1:-1, 1:-1][mask].ravel() for slope in np.gradient(found, axis=(1, 0))], axis=1)
            gaps = (patch - found[1:-1, 1:-1])[mask].ravel()
            step = np.linalg.solve(slopes.T @ slopes + np.eye(2) * len(gaps) / 10, slopes.T @ gaps)
            place = np.clip(place + step, corner - 0.75, corner + 0.75)
        return place
