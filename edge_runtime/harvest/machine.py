"""What the machine says of itself: its header, the crop's moisture, and perhaps its speed."""

from edge_runtime.errors import InputError, SampleError
from edge_runtime.harvest.messages import MachineState
from edge_runtime.harvest.motion import STANDSTILL_M_S
from edge_runtime.harvest.settings import WETTEST, Harvester
from edge_runtime.labels import Basis

_KEEPS_S = {"header_down": 1, "speed_m_s": 1, "moisture": 60}


class Machine:
    """A value that was once live and has lapsed is unknown. The config does not stand in for it."""

    def __init__(self, settings: Harvester) -> None:
        self._settings = settings
        self._live: dict[str, tuple[float | None, int]] = {}

    def require_moisture(self, basis: Basis) -> None:
        if basis == "dry" and self._settings.moisture is None:
            raise InputError(
                "The biomass is dry mass, so the config needs harvester.moisture: the water's "
                "share of the crop as cut, such as 13%, or `live` to take it over MQTT."
            )

    def hear(self, state: MachineState, now_ns: int) -> None:
        for key in state.model_fields_set & _KEEPS_S.keys():
            self._live[key] = getattr(state, key), now_ns

    def _fresh(self, key: str, now_ns: int, status: str) -> float:
        value, heard_ns = self._live.get(key, (None, now_ns))
        if now_ns - heard_ns > _KEEPS_S[key] * 1e9:
            raise SampleError(status, f"no {key} has come on in/machine for {_KEEPS_S[key]} s")
        if value is None:
            raise SampleError(status, f"{key} is not available on in/machine")
        return value

    def require_header_down(self, now_ns: int) -> None:
        if self._settings.header.state == "always_down" and "header_down" not in self._live:
            return
        if not self._fresh("header_down", now_ns, "header_unknown"):
            raise SampleError("header_up", "the header is raised")

    def moisture(self, now_ns: int) -> float:
        if isinstance(self._settings.moisture, float) and "moisture" not in self._live:
            return self._settings.moisture
        share = self._fresh("moisture", now_ns, "no_moisture")
        # A meter with nothing in it reads zero, and no standing crop is that dry.
        if not 0 < share <= WETTEST:
            detail = f"a moisture of {share:g} is not a share above 0 and up to {WETTEST}"
            raise SampleError("bad_moisture", detail)
        return share

    def speed_m_s(self, travelled_m_s: float, now_ns: int) -> float:
        """The forward speed, from positions. If the machine reports one too, they must agree."""
        said = travelled_m_s
        if "speed_m_s" in self._live:
            said = self._fresh("speed_m_s", now_ns, "no_speed")
        if min(said, travelled_m_s) < -STANDSTILL_M_S:
            raise SampleError("reversing", "the machine is moving backwards")
        if not abs(said - travelled_m_s) <= 0.4 + 0.2 * travelled_m_s:
            detail = f"the machine reports {said:.3g} m/s, and its positions show"
            raise SampleError("bad_speed", f"{detail} {travelled_m_s:.3g} m/s")
        if min(said, travelled_m_s) < STANDSTILL_M_S:
            raise SampleError("stopped", "the machine is standing still")
        if travelled_m_s > 2 * self._settings.max_speed_m_s:
            detail = f"{travelled_m_s:.3g} m/s is over twice max_speed_m_s"
            raise SampleError("bad_speed", detail)
        return travelled_m_s
