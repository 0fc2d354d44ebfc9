"""The seam between the service, which owns threads and delivery, and the jobs that it runs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from edge_runtime.bundle import Bundle, read_bundle
from edge_runtime.config import Config
from edge_runtime.correction import share_out
from edge_runtime.errors import InputError
from edge_runtime.messages import Outline, PlotEstimate, SourceHealth, Track
from edge_runtime.predictor import Predictor


class Outlet(Protocol):
    """Where a job's results go. No call waits for the network."""

    def survey(self) -> str:
        """The current survey's name, which another process can change. It is cheap to call."""

    def describe(self, outlines: Sequence[Outline]) -> None:
        """The plots that the current survey is to cover."""

    def statuses(self) -> dict[tuple[str, str], str]:
        """The current status of each model and plot that has a result in this survey."""

    def add(self, estimates: Sequence[PlotEstimate]) -> None:
        """Number, store and publish these, in one commit."""

    def track(self, point: Track) -> None: ...


class Health(NamedTuple):
    sources: dict[str, SourceHealth]
    problems: tuple[str, ...] = ()


class Job(Protocol):
    """The service's worker calls all of these but `health`, which any thread may call."""

    def step(self, timeout_s: float) -> bool:
        """Do a little work, waiting at most this long for some. False once the input has ended."""

    def use(self, predictors: Sequence[Predictor]) -> None:
        """Go on with reloaded models, or raise `InputError` and keep the old ones."""

    def health(self) -> Health: ...

    def close(self) -> None:
        """Finish what is open, and release the sources."""


def read_bundles(config: Config) -> list[Bundle]:
    if len({path.stem for path in config.bundle}) < len(config.bundle):
        raise InputError("A model is named after its bundle file, so each needs another name.")
    return [read_bundle(path) for path in config.bundle]


def load_predictors(config: Config, bundles: Sequence[Bundle] = ()) -> list[Predictor]:
    """The config's models, each of which has passed its reference check.

    Give the config's `bundles` if they have been read already.
    """
    bundles = bundles or read_bundles(config)
    calibrations = share_out(config.calibration, [bundle.hash for bundle in bundles])
    return [
        Predictor(bundle, config.read_options, config.backend, config.cache_dir, paths)
        for bundle, paths in zip(bundles, calibrations, strict=True)
    ]


def open_streams(config: Config, predictors: Sequence[Predictor], outlet: Outlet) -> Job | None:
    """The job for the config's sensor streams, if it has any."""
    if not config.streams:
        return None
    if config.harvester:
        from edge_runtime.harvest.job import Harvesting

        return Harvesting(config, predictors)
    from edge_runtime.flight import Flight

    return Flight(config, predictors, outlet)
