"""Readings from files, by the real sources."""

from edge_runtime.delivery.settings import Mqtt
from edge_runtime.readings import Frame
from edge_runtime.sources.intake import Intake
from edge_runtime.sources.settings import PhotoSource

NEVER_OPENED = Mqtt(url="mqtt://127.0.0.1:1")


def readings_of(sources):
    with Intake(sources, None, NEVER_OPENED, "test") as intake:
        return list(iter(lambda: intake.next(60), None))


def photo_frames(folder):
    readings = readings_of([PhotoSource(type="photos", folder=folder)])
    return [reading for reading in readings if isinstance(reading, Frame)]
