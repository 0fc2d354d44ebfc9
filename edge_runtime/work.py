"""The seam between the service, which owns threads and delivery, and the jobs that it runs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from edge_runtime.config import Config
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


def load_predictors(config: Config) -> list[Predictor]:
    """The config's models, each of which has passed its reference check."""
    if len({path.stem for path in config.bundle}) < len(config.bundle):
        raise InputError("A model is named after its bundle file, so each needs another name.")
    return [Predictor(path, config, config.backend, config.cache_dir) for path in config.bundle]


def open_streams(config: Config, predictors: Sequence[Predictor], outlet: Outlet) -> Job | None:
    """The job for the config's sensor streams, if it has any."""
    return None
