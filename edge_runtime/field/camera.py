"""A camera's view of the field: where the ground falls in a picture, and cutting it out level."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from edge_runtime.arrays import F64, Array
from edge_runtime.errors import SampleError
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.poses import rotation, turn_matrix
from edge_runtime.field.settings import Camera
from edge_runtime.field.tiles import Tile
from edge_runtime.formats.image import GREY, RGB, Image
from edge_runtime.readings import Frame, Geotag

# From lens, left and top, to OpenCV's right, down and lens.
_OPTICAL = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])
_MAX_SIDE_PX = 8192
HEIGHT_MARGIN = 1.5  # times, either way, from the planned flying height


def tagged_pose(tag: Geotag, camera: Camera, frame: LocalFrame) -> F64:
    """(3, 4): from the camera to the local map, by a photo's own tags."""
    if tag.turn is None:
        raise SampleError("no_pose", "the photo's tags do not say where the camera pointed")
    turn = turn_matrix(*map(float, tag.turn))
    # The correction turns with the camera, as it would with a body that carried it.
    mount = rotation(camera.mount_deg)
    turn = turn @ mount.T @ rotation(camera.boresight_deg) @ mount
    return np.column_stack([turn, (*frame.metres(tag.lon, tag.lat), tag.alt_m)])


@dataclass(frozen=True)
class View:
    position: F64
    turn: F64  # from the local map to OpenCV's camera axes
    matrix: F64
    distortion: F64
    size: tuple[int, int]

    @classmethod
    def of(cls, frame: Frame, pose: F64, camera: Camera) -> "View":
        """`pose` is (3, 4), from the camera to the local map."""
        if camera.size_px and camera.size_px != frame.size:
            sizes = ("{} x {}".format(*size) for size in (frame.size, camera.size_px))
            raise SampleError(
                "camera_changed", "frames are {}, and camera.size_px is {}".format(*sizes)
            )
        focal_px = camera.focal_px or (frame.geotag and frame.geotag.focal_px)
        if not focal_px:
            raise SampleError("bad_input", "the focal length is unknown; set camera.focal_px")
        x, y = camera.centre_px or ((frame.size[0] - 1) / 2, (frame.size[1] - 1) / 2)
        matrix = np.array([[focal_px, 0, x], [0, focal_px, y], [0, 0, 1]], float)
        distortion = np.array(camera.distortion or (0, 0, 0, 0), float)
        return cls(pose[:, 3], _OPTICAL @ pose[:, :3].T, matrix, distortion, frame.size)

    def _rays(self, pixels: F64) -> F64:
        flat = cv2.undistortPoints(pixels.reshape(-1, 1, 2), self.matrix, self.distortion)
        return np.column_stack([flat.reshape(-1, 2), np.ones(len(pixels))])

    def on_ground(self, pixels: F64, altitude_m: float) -> F64:
        """Where (n, 2) pixels meet a level plane; NaN for those that look over the horizon."""
        rays = self._rays(pixels) @ self.turn
        reach = (altitude_m - self.position[2]) / np.where(rays[:, 2] < 0, rays[:, 2], np.nan)
        return np.asarray(self.position[:2] + rays[:, :2] * reach[:, None])

    def pixels_of(self, points: F64) -> F64:
        """Where (n, 3) points of the map fall in the picture; NaN for those outside it."""
        seen = (points - self.position) @ self.turn.T
        pixels = cv2.projectPoints(seen, np.zeros(3), np.zeros(3), self.matrix, self.distortion)
        found, last = np.asarray(pixels[0], float).reshape(-1, 2), np.subtract(self.size, 1.0)
        # Far off the axis, a distortion polynomial folds points back into the picture.
        widest = np.hypot(*self._rays(last * [[0, 0], [0, 1], [1, 0], [1, 1]])[:, :2].T).max()
        ahead = np.hypot(seen[:, 0], seen[:, 1]) < 1.02 * widest * seen[:, 2]
        found[~(ahead & ((found >= 0) & (found <= last)).all(axis=1))] = np.nan
        return found

    def cut(self, pixels: Array, tile: Tile, altitude_m: float) -> Image:
        """The tile as from straight above, at the resolution that the camera really had there."""
        corners = self.pixels_of(np.column_stack([tile.corners, np.full(4, altitude_m)]))
        if np.isnan(corners).any():
            raise SampleError("low_coverage", "the tile is not wholly in the picture")
        (ax, ay), (bx, by) = corners[2] - corners[0], corners[3] - corners[1]
        pixel_m = math.sqrt(math.prod(tile.size_m) / max(abs(ax * by - ay * bx) / 2, 1))
        width, height = (min(max(round(side / pixel_m), 1), _MAX_SIDE_PX) for side in tile.size_m)
        right = tile.axes[0] * tile.size_m[0] / width
        down = -tile.axes[1] * tile.size_m[1] / height
        first = tile.corners[3] + (right + down) / 2
        plane = np.column_stack([[*right, 0], [*down, 0], [*first, altitude_m] - self.position])
        inverse = np.linalg.inv(self.turn @ plane)
        x, y = cv2.initUndistortRectifyMap(
            self.matrix, self.distortion, inverse, np.eye(3), (width, height), cv2.CV_32FC1
        )
        level = np.atleast_3d(cv2.remap(pixels, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE))
        bands = RGB if level.shape[2] == 3 else GREY
        return Image(level, bands, (width, height), pixel_m=pixel_m)
