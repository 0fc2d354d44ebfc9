"""The on-device service. It owns the threads: network, courier, and the caller's as the worker."""

import fcntl
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from edge_runtime.config import Config
from edge_runtime.delivery.courier import Courier
from edge_runtime.delivery.link import Link
from edge_runtime.delivery.store import Store
from edge_runtime.errors import InputError
from edge_runtime.messages import Status, Topics
from edge_runtime.pipeline import Pipeline, PlotSample
from edge_runtime.predictor import Predictor
from edge_runtime.sources.mqtt import MqttSamples

log = logging.getLogger(__name__)
_RATE_WINDOW_S = 10


def run_service(config: Config, stop: threading.Event) -> None:
    """Serve until `stop` is set. A broker that is away is waited for, and loses no result."""
    predictor = Predictor(config.bundle[0], config, config.backend, config.cache_dir)
    with closing(Store(config.state_dir, Topics(config.device))) as store, _alone(config.state_dir):
        _Service(config, predictor, store).run(stop)


@contextmanager
def _alone(state_dir: Path) -> Iterator[None]:
    with (state_dir / "service.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"Another service is using {state_dir}. Stop it first.") from error
        yield


class _Service:
    def __init__(self, config: Config, predictor: Predictor, store: Store) -> None:
        topics = Topics(config.device)
        self._predictor, self._pipeline, self._store = predictor, Pipeline([predictor]), store
        self._samples = MqttSamples(topics, config.state_dir / "spool", store.survey_is_unused())
        self._link = Link(
            config.mqtt,
            topics.samples,
            self._samples.offer,
            session=f"biomass-{config.device}-{store.id}",
            will=(topics.status, Status(state="offline").payload()),
        )
        self._courier = Courier(store, self._link, topics, self._status)
        self._results = 0
        self._recent: deque[tuple[float, float]] = deque(
            maxlen=4096
        )  # when done, and seconds taken

    def run(self, stop: threading.Event) -> None:
        survey = self._store.survey()
        name, backend = self._predictor.bundle.name, self._predictor.backend
        log.info("Ready: model %s on %s, survey %s", name, backend, survey.survey)
        if self._predictor.model.simulated:
            log.warning("This model was trained on simulated data. Do not use it on a crop.")
        with self._link, ThreadPoolExecutor(1, "courier") as pool:
            delivery = pool.submit(self._courier.run)
            try:
                while not stop.is_set() and not delivery.done():
                    with self._samples.next(timeout_s=0.1) as sample:
                        if sample:
                            self._work(sample)
            finally:
                self._courier.stop()
            delivery.result()

    def _work(self, sample: PlotSample) -> None:
        started = time.monotonic()
        for estimate in self._pipeline.handle(sample):
            self._store.add(estimate)
            self._courier.wake()
            self._results += 1
            if estimate.status != "ok":
                log.warning("Plot %r: %s: %s", estimate.plot_id, estimate.status, estimate.detail)
        self._recent.append((time.monotonic(), time.monotonic() - started))

    def _status(self) -> Status:
        since = time.monotonic() - _RATE_WINDOW_S
        taken_s = [seconds for done, seconds in self._recent.copy() if done > since]
        return Status(
            state="online",
            survey=self._store.survey().survey,
            model=self._predictor.bundle.name,
            model_hash=self._predictor.bundle.hash,
            backend=self._predictor.backend,
            results=self._results,
            results_per_s=len(taken_s) / _RATE_WINDOW_S,
            dropped=self._samples.dropped,
            backlog=self._store.backlog(),
            latency_ms=round(max(taken_s) * 1000, 1) if taken_s else None,
        )
