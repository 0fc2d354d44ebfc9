"""The service's harvester mode. Its own thread and connection keep advice ahead of other work."""

import gc
import logging
import secrets
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

from pydantic import ValidationError

from edge_runtime.config import Config
from edge_runtime.delivery.link import Incoming, Link, Subscription
from edge_runtime.errors import InputError
from edge_runtime.harvest.drone_map import MappedCrop
from edge_runtime.harvest.freshness import Echoes
from edge_runtime.harvest.lookout import Lookout
from edge_runtime.harvest.messages import (
    MAX_INPUT_BYTES,
    MAX_PACKET_BYTES,
    Advice,
    FeedRate,
    Heartbeat,
    MachineState,
)
from edge_runtime.messages import Topics
from edge_runtime.predictor import Predictor
from edge_runtime.readings import Tick
from edge_runtime.schema import first_problem
from edge_runtime.sources.intake import Intake
from edge_runtime.work import Health

log = logging.getLogger(__name__)
_PERIOD_NS = 80_000_000  # under 100 ms, to stay above 10 Hz
_MODEL_NS = 10_000_000  # This long after a scan came, further tiles wait until the advice is out.
# Advice gives up the interpreter at each array operation, and waits this long to get it back.
_SWITCH_S = 0.00005
_HUNG_NS = 5 * 10**9
_ROUTINE = ("ok", "header_up", "stopped", "reversing")


def open_lookout(config: Config, predictors: Sequence[Predictor]) -> Lookout:
    """Raises `InputError` for whatever would keep this config from giving advice."""
    assert config.harvester
    for key in ("plots", "samples"):
        if getattr(config, key):
            raise InputError(f"A harvester measures the crop ahead, not plots. Remove `{key}`.")
    if config.ground and not config.takes_samples:
        raise InputError("A harvester finds the ground from its own wheels. Remove `ground`.")
    if not config.harvester.map:
        return Lookout(config, predictors)
    if config.lidar or config.camera:
        raise InputError("Give harvester.map or a `lidar` or `camera`, not both.")
    return Lookout(config, (), MappedCrop(config.harvester.map, config.harvester.label, time.time))


class Harvesting:
    def __init__(self, config: Config, predictors: Sequence[Predictor]) -> None:
        self._config, self._topics = config, Topics(config.device)
        self._intake = Intake(config.sources, config.record, config.mqtt, config.device)
        if not self._intake.live:
            raise InputError(
                "Advice is never replayed, because a machine could act on it. Give a harvester "
                "live sources, or try `biomass simulate --harvester`."
            )
        self._lookout = open_lookout(config, self._own(predictors))
        self._echoes, self._run, self._seq = Echoes(), secrets.token_hex(4), 0
        self._working, self._hearing = threading.Lock(), threading.Lock()
        self._stopping, self._warm = threading.Event(), False
        self._advice: Advice | None = None
        self._sent_ns = self._intake.now_ns()
        self._stamp_ns: int | None = None
        self._unreadable: tuple[str, int] | None = None
        inputs = [Subscription(x, qos=0) for x in (self._topics.heartbeat, self._topics.machine)]
        with ExitStack() as stack:
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_S)
            stack.callback(gc.unfreeze)
            self._link = stack.enter_context(
                Link(config.mqtt, inputs, self._hear, max_incoming_bytes=MAX_PACKET_BYTES)
            )
            stack.enter_context(self._intake)
            self._loop = stack.enter_context(ThreadPoolExecutor(1, "advice")).submit(self._serve)
            stack.callback(self._stopping.set)
            self._stack = stack.pop_all()

    def _own(self, predictors: Sequence[Predictor]) -> Sequence[Predictor]:
        """A back end serves one thread at a time, and plot samples run on another."""
        config = self._config
        if not config.takes_samples or len(predictors) != 1:
            return predictors
        bundle, options = predictors[0].bundle, predictors[0].options
        return [Predictor(bundle, options, config.backend, config.cache_dir, config.calibration)]

    def _hear(self, message: Incoming) -> None:
        now_ns = self._intake.now_ns()
        if message.retained:  # It could be days old.
            problem = "it is retained"
        elif message.too_large or len(message.payload) > MAX_INPUT_BYTES:
            problem = f"it is over {MAX_INPUT_BYTES} bytes"
        else:
            try:
                if message.topic == self._topics.machine:
                    state = MachineState.model_validate_json(message.payload)
                    return self._lookout.machine.hear(state, now_ns)
                beat = Heartbeat.model_validate_json(message.payload)
                with self._hearing:
                    return self._echoes.hear(beat, now_ns)
            except ValidationError as error:
                problem = first_problem(error)[1][:100]
        self._unreadable = f"a message on {message.topic} was ignored: {problem}", now_ns
        return None

    def _serve(self) -> None:
        intake, lookout, busy = self._intake, self._lookout, False
        while not self._stopping.is_set():
            wait_ns = 0 if busy else max(self._sent_ns + _PERIOD_NS - intake.now_ns(), 0)
            reading = intake.next(wait_ns / 1e9)
            with self._working:
                started_ns = intake.now_ns()
                if reading and not isinstance(reading, Tick) and lookout.take(reading):
                    self._stamp_ns = reading.stamp_ns
                    busy = True
                    while busy and intake.now_ns() - reading.received_ns < _MODEL_NS:
                        busy = lookout.measure(started_ns)
                    self._advise()
                elif started_ns - self._sent_ns >= _PERIOD_NS:
                    self._advise()
                elif not reading:
                    busy = lookout.measure(started_ns)
        assert self._config.harvester
        target_kg_s = self._config.harvester.target_kg_s
        self._send(Advice(status="shut_down", target_kg_s=target_kg_s), intake.now_ns())

    def _advise(self) -> None:
        now_ns = self._intake.now_ns()
        advice = self._lookout.advise(now_ns)
        self._send(advice, now_ns)
        if advice.status == "ok" and not self._warm:
            # All is loaded now. A full collection would scan it, and hold up advice meanwhile.
            gc.freeze()
            self._warm = True

    def _send(self, advice: Advice, made_ns: int) -> None:
        self._seq += 1
        with self._hearing:
            echo = self._echoes.at(made_ns)
        message = FeedRate(
            **dict(advice), run=self._run, seq=self._seq, scan_stamp_ns=self._stamp_ns, echo=echo
        )
        self._link.send(self._topics.feed_rate, message.payload(), expiry_s=1)
        if not self._advice or self._advice.status != advice.status:
            log.info("Feed rate: %s", ": ".join(filter(None, [advice.status, advice.detail])))
        self._advice, self._sent_ns = advice, made_ns

    def step(self, timeout_s: float) -> bool:
        wait([self._loop], timeout_s)
        # While the advice's thread hangs, so does this one, and the watchdog goes unfed.
        while self._intake.now_ns() - self._sent_ns > _HUNG_NS and not self._loop.done():
            wait([self._loop], 0.1)
        if self._loop.done():
            self._loop.result()
        return True

    def use(self, predictors: Sequence[Predictor]) -> None:
        own = self._own(predictors)
        with self._working:
            self._lookout.use(own)

    def health(self) -> Health:
        advice, unreadable, problems = self._advice, self._unreadable, []
        if advice and advice.status not in _ROUTINE:
            problems.append(f"feed rate: {advice.status}: {advice.detail}")
        if unreadable and self._intake.now_ns() - unreadable[1] < 10 * 10**9:
            problems.append(unreadable[0])
        if self._link.problem:
            problems.append(f"feed rate: no link to the broker: {self._link.problem}")
        return Health(self._intake.health(), tuple(problems))

    def close(self) -> None:
        self._stack.close()
