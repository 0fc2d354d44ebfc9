"""The service's job on a drone: sensor streams in, a result for each plot out."""

import logging
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from edge_runtime.config import Config
from edge_runtime.errors import InputError
from edge_runtime.field.layout import Layout
from edge_runtime.field.survey import Output, Sample, Survey
from edge_runtime.field.warming import warm_up
from edge_runtime.messages import Outline, PlotEstimate, Track
from edge_runtime.parallel import cores
from edge_runtime.predictor import Predictor
from edge_runtime.samples import SampleFolder
from edge_runtime.sources.intake import Intake
from edge_runtime.work import Health, Outlet, load_predictors

log = logging.getLogger(__name__)
FAR_M = 2000  # From further, no plot of this survey will be flown.
_STEP_S = 0.05
_REPEAT_S = 60  # in the log, for a problem that lasts
_NAMED = 20
_TILES_AT_ONCE = 4  # A Jetson Orin has six cores or more, and the sensors need the rest.


def _trained_trim_m(predictors: Sequence[Predictor]) -> float | None:
    trims_m = [predictor.model.preprocess.trim_m for predictor in predictors]
    return max((x for x in trims_m if x is not None), default=None)


def read_layout(config: Config, predictors: Sequence[Predictor] = ()) -> Layout:
    if not config.plots:
        raise InputError("A flight needs a `plots` section, with the plot file.")
    return Layout.read(config.plots, _trained_trim_m(predictors))


def _listed(plot_ids: Sequence[str], what: str) -> str:
    names = ", ".join(map(repr, plot_ids[:_NAMED]))
    return f"{len(plot_ids)} plots {what}: {names}{', and more' * (len(plot_ids) > _NAMED)}"


class Flight:
    def __init__(self, config: Config, predictors: Sequence[Predictor], outlet: Outlet) -> None:
        self._config, self._predictors, self._outlet = config, predictors, outlet
        self._layout = read_layout(config, predictors)
        self._problems: tuple[str, ...] = ()
        self._quiet_until: dict[str, float] = {}
        self._pool = ThreadPoolExecutor(min(cores(), _TILES_AT_ONCE), "tiles")
        self._begin()
        if config.lidar:
            warm_up()
        self._stack = ExitStack()
        self._intake = self._stack.enter_context(
            Intake(config.sources, config.record, config.mqtt, config.device)
        )

    def _begin(self) -> None:
        self._name, statuses = self._outlet.survey(), self._outlet.statuses()
        self._survey = Survey(
            self._config, self._layout, self._predictors, statuses, self._pool.map
        )
        self._outlet.describe(self._layout.outlines())
        self._folder = self._config.samples and SampleFolder(self._config.samples, self._name)
        self._sampled: set[str] = set()

    def step(self, timeout_s: float) -> bool:
        if self._outlet.survey() != self._name:  # What was gathered belongs to the old one.
            self._begin()
        until = time.monotonic() + _STEP_S
        reading = self._intake.next(timeout_s)
        while reading:
            self._send(self._survey.handle(reading))
            reading = self._intake.next(0) if time.monotonic() < until else None
        self._look_for_problems()
        return not self._intake.finished

    def _send(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            if isinstance(output, Track):
                self._outlet.track(output)
            elif isinstance(output, Sample):
                assert self._folder
                self._folder.save(output)
                if not self._folder.problem:
                    self._sampled.add(output.plot_id)
            elif output:
                self._outlet.add(output)

    def _look_for_problems(self) -> None:
        problems = [f"{fault.status}: {fault}" for fault in self._survey.faults]
        fix = self._survey.navigator.fix
        if fix and (distance_m := self._layout.distance_m(fix.lon, fix.lat)) > FAR_M:
            problems.append(f"far_from_plots: the nearest is {distance_m / 1000:.0f} km away")
        if self._folder and self._folder.problem:
            problems.append(f"samples: {self._folder.problem}")
        for problem in problems:
            kind = problem.partition(":")[0]
            if time.monotonic() >= self._quiet_until.get(kind, 0):
                self._quiet_until[kind] = time.monotonic() + _REPEAT_S
                log.warning("%s", problem)
        self._problems = tuple(problems)

    def use(self, predictors: Sequence[Predictor]) -> None:
        plots = self._config.plots
        assert plots
        old_m, new_m = (plots.edge_m(_trained_trim_m(x)) for x in (self._predictors, predictors))
        if new_m != old_m:
            raise InputError(
                f"The new model's plots are trimmed by {new_m:g} m, not {old_m:g}. "
                "Restart the service to use it."
            )
        self._survey.use(predictors)
        self._predictors = predictors

    def health(self) -> Health:
        return Health(self._intake.health(), self._problems)

    def close(self) -> None:
        with self._stack:
            if self._intake.live:  # What has arrived is part of the flight, and of its recording.
                until = time.monotonic() + 1
                while time.monotonic() < until and (reading := self._intake.next(0)):
                    self._send(self._survey.handle(reading))
        with self._pool:
            self._send(self._survey.finish())
        if again := self._survey.ledger.to_fly_again():
            log.warning("Fly %s. `biomass results` gives the causes.", _listed(again, "again"))
        lacking = [plot_id for plot_id in self._layout.ids if plot_id not in self._sampled]
        if lacking and not self._predictors:  # With no model, no row says so.
            log.warning("This run left %s.", _listed(lacking, "with no sample"))


class _Kept:
    """An outlet that only keeps the results."""

    def __init__(self) -> None:
        self.results: list[PlotEstimate] = []

    def survey(self) -> str:
        return "replay"

    def describe(self, outlines: Sequence[Outline]) -> None:
        pass

    def statuses(self) -> dict[tuple[str, str], str]:
        return {}

    def add(self, estimates: Sequence[PlotEstimate]) -> None:
        self.results += estimates

    def track(self, point: Track) -> None:
        pass


def replay(config: Config) -> list[PlotEstimate]:
    """A recorded flight's results in order, with no broker and no store."""
    if not all(stream.path for stream in config.streams):
        raise InputError("To replay a flight, each source must be a file or a finished folder.")
    kept = _Kept()
    with closing(Flight(config, load_predictors(config), kept)) as flight:
        while flight.step(0.1):
            pass
    return kept.results
