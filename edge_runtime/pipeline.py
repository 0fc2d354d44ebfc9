"""Messages in, messages out. There is no clock, socket or thread here."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from edge_runtime.errors import CheckError, SampleError
from edge_runtime.messages import Estimate, PlotEstimate
from edge_runtime.predictor import Predictor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlotSample:
    """One plot's finished sample, or the reason why its source could not keep it."""

    plot_id: str
    data: bytes | SampleError


class Pipeline:
    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self._predictors = predictors

    def handle(self, sample: PlotSample) -> list[PlotEstimate]:
        """A result from each model that takes this kind of sample; if none does, from all."""
        data = sample.data
        results = [
            for_plot(predictor, sample.plot_id, partial(_predict, predictor, data))
            for predictor in self._predictors
        ]
        return [result for result in results if result.status != "wrong_kind"] or results


def _predict(predictor: Predictor, data: bytes | SampleError) -> Estimate:
    return predictor.refusal(data) if isinstance(data, SampleError) else predictor.predict(data)


def guarded(predictor: Predictor, estimate: Callable[[], Estimate]) -> Estimate:
    """Whatever `estimate` raises becomes a status."""
    try:
        return estimate()
    except CheckError:  # The back end has failed, and every later sample would fail too.
        raise
    except SampleError as error:
        return predictor.refusal(error)
    except Exception as error:  # One sample must never end a survey.
        log.exception("A sample failed")
        return predictor.refusal(SampleError("model_error", repr(error)[:200]))


def for_plot(
    predictor: Predictor, plot_id: str, estimate: Callable[[], Estimate], **place: float | None
) -> PlotEstimate:
    """`place` is lon, lat and coverage."""
    bundle = predictor.bundle
    fields: dict[str, Any] = {**dict(guarded(predictor, estimate)), **place}
    return PlotEstimate(plot_id=plot_id, model=bundle.name, model_hash=bundle.hash, **fields)
