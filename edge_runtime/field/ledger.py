"""Which plots have a row, and which failures are worth publishing."""

from collections.abc import Callable, Iterable

from edge_runtime.errors import SampleError
from edge_runtime.field.layout import Layout
from edge_runtime.messages import Estimate, PlotEstimate
from edge_runtime.pipeline import for_plot
from edge_runtime.predictor import Predictor

NOT_FLOWN = "not_flown"


class Ledger:
    def __init__(self, layout: Layout, statuses: dict[tuple[str, str], str]) -> None:
        """`statuses` are those that the survey has already, by model and plot ID."""
        self._layout, self._statuses = layout, dict(statuses)
        self._coverage: dict[tuple[str, str], float] = {}

    def _key(self, predictor: Predictor, plot: int) -> tuple[str, str]:
        return predictor.bundle.name, self._layout.ids[plot]

    def has_value(self, predictor: Predictor, plot: int) -> bool:
        return self._statuses.get(self._key(predictor, plot)) == "ok"

    def row(
        self, predictor: Predictor, plot: int, coverage: float, estimate: Callable[[], Estimate]
    ) -> PlotEstimate:
        key, layout = self._key(predictor, plot), self._layout
        place = {"lon": layout.lon[plot], "lat": layout.lat[plot], "coverage": coverage}
        row = for_plot(predictor, key[1], estimate, **place)
        if self._statuses.get(key) != "ok":
            self._statuses[key] = row.status
        return row

    def uncovered(
        self, predictor: Predictor, plot: int, coverage: float, fault: SampleError | None
    ) -> list[PlotEstimate]:
        """A fault is news. A plot that is only half seen waits, as the next line may finish it."""
        key = self._key(predictor, plot)
        self._coverage[key] = coverage
        if fault is None or self._statuses.get(key) in ("ok", fault.status):
            return []
        return [self.row(predictor, plot, coverage, lambda: predictor.refusal(fault))]

    def last_rows(self, predictors: Iterable[Predictor]) -> list[PlotEstimate]:
        """A row for each plot that would otherwise have none that says what happened."""
        rows = []
        for predictor in predictors:
            for plot in range(len(self._layout.ids)):
                key = self._key(predictor, plot)
                if self._statuses.get(key, NOT_FLOWN) != NOT_FLOWN:
                    continue
                coverage = self._coverage.get(key, 0)
                fault = SampleError(NOT_FLOWN, "no usable data fell on the plot; fly over it")
                if coverage:
                    detail = f"only {coverage:.0%} of the plot was seen; fly over it again"
                    fault = SampleError("low_coverage", detail)
                rows += self.uncovered(predictor, plot, coverage, fault)
        return rows

    def to_fly_again(self) -> list[str]:
        failed = {plot_id for (_, plot_id), status in self._statuses.items() if status != "ok"}
        return [plot_id for plot_id in self._layout.ids if plot_id in failed]
