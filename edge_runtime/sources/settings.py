"""The config's `sources` and `record` sections."""

from typing import Literal

from edge_runtime.schema import Strict


class MqttSource(Strict):
    """Finished samples. Every other source is a stream."""

    type: Literal["mqtt"]


Source = MqttSource
