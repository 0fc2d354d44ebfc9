"""The simulated harvester in closed loop: sensors, the real advice and model, and the drive."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from edge_runtime.config import Config
from edge_runtime.harvest.lookout import Lookout
from edge_runtime.harvest.messages import Advice, MachineState
from edge_runtime.predictor import Predictor
from edge_runtime.sim.harvest_control import Follower, Observer
from edge_runtime.sim.harvest_field import CUT_FRACTION, MOISTURE, WIDTH_M, Wheat
from edge_runtime.sim.harvest_plant import Combine, Plant, Trace
from edge_runtime.sim.harvest_sensors import ANTENNA_M, BAR_AHEAD_M, LIDAR, SLANT_DEG, Sensors

BUNDLE = Path(__file__).parent / "simulated-ripe-wheat.bundle"
COMBINE = Combine()
ADVICE, FEEDBACK, CONSTANT = "advice", "feedback only", "constant speed"


def simulated_config(**changes: Any) -> Config:
    harvester = {
        "target_kg_s": COMBINE.target_kg_s,
        "cut_fraction": CUT_FRACTION,
        "moisture": MOISTURE,
        "header": {"width_m": WIDTH_M, "ahead_m": BAR_AHEAD_M},
        "antenna_height_m": ANTENNA_M,
        "min_speed_m_s": COMBINE.speeds_m_s[0],
        "max_speed_m_s": COMBINE.speeds_m_s[1],
        "delay_s": 0.4,
        "accelerate_m_s2": 0.5,
        "view_m": 6,
        "slant_deg": SLANT_DEG,
    }
    fields = {
        "device": "combine-1",
        "bundle": BUNDLE,
        "state_dir": "state",
        "mqtt": {"url": "mqtt://127.0.0.1:1883"},
        "sources": [{"type": "mqtt-stream"}],
        "lidar": LIDAR,
    }
    harvester |= changes.pop("harvester", {})
    return Config.model_validate(fields | changes | {"harvester": harvester})


class Adviser:
    """The service's own code, on the plant's clock and with no broker between."""

    def __init__(self, wheat: Wheat, seed: int, config: Config | None = None) -> None:
        config = config or simulated_config()
        self._sensors = Sensors(wheat, seed)
        self._lookout = Lookout(config, [Predictor(config.bundle[0], config.read_options)])
        self.log: list[Advice] = []

    def __call__(self, plant: Plant) -> Advice | None:
        lookout, now_ns = self._lookout, round(plant.time_s * 1e9)
        lookout.machine.hear(MachineState(header_down=True), now_ns)
        earlier = self.log[-1] if self.log else None  # It takes a step to reach the controller.
        for reading in self._sensors.read(plant.travelled_m, plant.time_s, now_ns):
            if lookout.take(reading):
                while lookout.measure(now_ns):
                    pass
                self.log.append(lookout.advise(now_ns))
        return earlier


def compare(wheat: Wheat, seed: int, adviser: Callable[[Plant], Advice | None]) -> dict[str, Trace]:
    """One pass under each control. The constant speed is the one that covers it as fast."""

    def drive(controller: Callable[[Plant], float]) -> Trace:
        return Plant(COMBINE, wheat.intake_kg_m, seed).drive(controller)

    advised = drive(Follower(adviser))
    steady_m_s = float(advised.speed_m_s.mean())
    return {ADVICE: advised, FEEDBACK: drive(Observer()), CONSTANT: drive(lambda _: steady_m_s)}
