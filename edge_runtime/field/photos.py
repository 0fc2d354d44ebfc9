"""Checking a camera's poses against what each picture shares with the one before or after it.

Real flights hold photos that are stored upside down with tags that do not say so. Placed by those
tags, each plot would get the value of the one opposite.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import cv2
import numpy as np

from edge_runtime.arrays import F64, Array
from edge_runtime.errors import SampleError
from edge_runtime.field.camera import HEIGHT_MARGIN, View, tagged_pose
from edge_runtime.field.frame import LocalFrame
from edge_runtime.field.settings import Camera
from edge_runtime.readings import Frame

WAIT_NS = 15 * 10**9  # for the next photo
_SIDE_PX, _FEATURES, _FEWEST_SHARED = 1000, 2000, 25
_TWIST = 0.08  # of the height, that tall things and a rough compass can shift the ground by
_BASELINE = 0.1  # of the height, between the frames of a stream that are compared
_UPSIDE_DOWN = np.array([1, -1, -1, 1])
Placed = tuple[Frame, F64 | SampleError]  # with the (3, 4) pose of its camera


@dataclass
class _Photo:
    frame: Frame
    pose: F64
    pixels: Array  # (n, 2), of its features
    descriptors: Array | None
    given: bool = False
    fault: SampleError | None = None


def _features(frame: Frame) -> tuple[Array, Array | None]:
    step = max(round(max(frame.size) / _SIDE_PX), 1)
    pixels = frame.pixels()
    green = np.ascontiguousarray(pixels[..., pixels.shape[2] // 2])
    small = cv2.resize(green, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
    found, descriptors = cv2.ORB.create(_FEATURES).detectAndCompute(
        cv2.convertScaleAbs(small), None
    )
    return (np.array([point.pt for point in found]).reshape(-1, 2) + 0.5) * step - 0.5, descriptors


def _shared(first: _Photo, second: _Photo) -> tuple[F64, F64] | None:
    """The pixels at which both show the same things."""
    if first.descriptors is None or second.descriptors is None or len(second.pixels) < 2:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(first.descriptors, second.descriptors, k=2)
    clear = [best for best, other in pairs if best.distance < 0.7 * other.distance]
    if len(clear) < _FEWEST_SHARED:
        return None
    a, b = first.pixels[[x.queryIdx for x in clear]], second.pixels[[x.trainIdx for x in clear]]
    reach_px = max(first.frame.size) / 100
    agree = cv2.estimateAffinePartial2D(a, b, ransacReprojThreshold=reach_px)[1].ravel() > 0
    return (a[agree], b[agree]) if agree.sum() >= _FEWEST_SHARED else None


class Photos:
    def __init__(self, camera: Camera, local: LocalFrame) -> None:
        self._camera, self._local = camera, local
        self._last: _Photo | None = None
        self._some_turned = self._mount_fits = False
        self._earlier: _Photo | None = None
        self.mount_fault: SampleError | None = None

    def check_mount(self, frame: Frame, pose: F64) -> None:
        """The same for a stream, until one pair of its frames has shown that the mount is right."""
        earlier, height_m = self._earlier, self._camera.flying_height_m
        flown_m = np.hypot(*(pose - earlier.pose)[:2, 3]) if earlier else np.inf
        if self._mount_fits or flown_m < _BASELINE * height_m:
            return
        try:
            View.of(frame, pose, self._camera)
            self._earlier = _Photo(frame, pose, *_features(frame))
        except SampleError:
            return
        fitting = self._fitting(earlier, self._earlier) if earlier else None
        if fitting == [(False, False)]:
            self._mount_fits, self._earlier, self.mount_fault = True, None, None
        elif fitting is not None and (False, False) not in fitting:
            detail = "the ground does not move through the frames as the vehicle does"
            self.mount_fault = SampleError("misaligned", f"{detail}; check camera.mount_deg")

    def take(self, frame: Frame) -> list[Placed]:
        """The photos that can now be placed, in order."""
        frame = replace(frame, pixels=cache(frame.pixels))
        try:
            assert frame.geotag
            pose = tagged_pose(frame.geotag, self._camera, self._local)
            View.of(frame, pose, self._camera)
            photo = _Photo(frame, pose, *_features(frame))
        except SampleError as error:
            return [(frame, error.with_traceback(None))]
        last, self._last = self._last, photo
        fitting = self._fitting(last, photo) if last else None
        if last and fitting and len(fitting) == 1:
            return [*self._give(last, fitting[0][0]), *self._give(photo, fitting[0][1])]
        if last and fitting is not None and (False, False) not in fitting:
            detail = "what the photo shows does not fit its tags and those of the photo next to it"
            last.fault = photo.fault = SampleError("misaligned", f"{detail}; check the compass")
        return self._give(last, None) if last else []

    def overdue(self, now_ns: float) -> list[Placed]:
        last = self._last
        return self._give(last, None) if last and last.frame.received_ns + WAIT_NS < now_ns else []

    def _give(self, photo: _Photo, turned: bool | None) -> list[Placed]:
        """`turned` is None if no other photo shows which way up it is."""
        if photo.given:
            return []
        photo.given, self._some_turned = True, self._some_turned or bool(turned)
        if turned is None and self._some_turned and not photo.fault:
            detail = "some photos are stored upside down, and this one overlaps no other to tell"
            photo.fault = SampleError("misaligned", detail)
        if turned is None and photo.fault:
            return [(photo.frame, photo.fault)]
        return [(photo.frame, photo.pose * _UPSIDE_DOWN if turned else photo.pose)]

    def _fitting(self, first: _Photo, second: _Photo) -> list[tuple[bool, ...]] | None:
        """Each way of turning the two by which the ground moves as the camera did."""
        shared = _shared(first, second)
        if shared is None:
            return None
        height_m, flown = self._camera.flying_height_m, (second.pose - first.pose)[:2, 3]

        def from_nadir(photo: _Photo, pixels: F64, turned: bool) -> F64:
            pose = photo.pose * _UPSIDE_DOWN if turned else photo.pose
            view = View.of(photo.frame, pose, self._camera)
            return view.on_ground(pixels, pose[2, 3] - height_m) - pose[:2, 3]

        errors_m = sum(x.frame.geotag.error_m for x in (first, second) if x.frame.geotag)
        allowed_m = errors_m + 0.3 * np.hypot(*flown) + 0.05 * height_m
        fitting = []
        for turns in product((False, True), repeat=2):
            moved = from_nadir(first, shared[0], turns[0]) - from_nadir(second, shared[1], turns[1])
            # The true height is known only roughly, and with it the scale.
            scale = np.median(moved @ flown) / (flown @ flown + 1e-12)
            scale = np.clip(scale, 1 / HEIGHT_MARGIN, HEIGHT_MARGIN)
            middle = np.median(moved, axis=0)
            is_rigid = np.median(np.hypot(*(moved - middle).T)) <= _TWIST * height_m
            if is_rigid and np.hypot(*(middle - scale * flown)) <= allowed_m:
                fitting.append(turns)
        return fitting
