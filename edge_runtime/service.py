"""The on-device service. It owns the threads: network, courier, and the caller's as the worker."""

import logging
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

from edge_runtime.config import Config
from edge_runtime.delivery.backfill import MAX_REQUEST_BYTES
from edge_runtime.delivery.courier import Courier
from edge_runtime.delivery.link import Incoming, Link, Subscription
from edge_runtime.delivery.lock import alone
from edge_runtime.delivery.notify import Notifier
from edge_runtime.delivery.outlet import StoreOutlet
from edge_runtime.delivery.store import Store
from edge_runtime.messages import Status, Topics
from edge_runtime.predictor import Predictor
from edge_runtime.sources.mqtt import MAX_MESSAGE_BYTES, MqttSamples, SampleJob
from edge_runtime.work import Job, Outlet, load_predictors, open_streams

log = logging.getLogger(__name__)
OpenJob = Callable[[Config, Sequence[Predictor], Outlet], Job | None]
_FAREWELL_S = 20.0  # after a stop, for the outbox
_HEADER_BYTES = 64 << 10  # for a message's topic and properties
_SWITCH_S = 0.0005  # A result passes through three threads, and each must wait for its turn.


def run_service(
    config: Config,
    stop: threading.Event,
    reload: threading.Event | None = None,
    open_job: OpenJob = open_streams,
) -> None:
    """Serve until `stop` is set or the input ends. A broker that is away loses no result.

    Setting `reload` loads the bundles again.
    """
    predictors = load_predictors(config)
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(config.state_dir, Topics(config.device))))
        stack.enter_context(alone(config.state_dir, "service"))
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_S)
        _Service(config, predictors, store).run(stop, reload or threading.Event(), open_job)


class _Service:
    def __init__(self, config: Config, predictors: list[Predictor], store: Store) -> None:
        self._config, self._predictors, self._store = config, predictors, store
        self._topics = topics = Topics(config.device)
        self._samples: MqttSamples | None = None
        subscriptions = [Subscription(topics.resend, qos=1, required=False)]
        if config.takes_samples:
            spool = config.state_dir / "spool"
            self._samples = MqttSamples(topics, spool, store)
            subscriptions.append(Subscription(topics.samples, qos=1, required=False))
        largest_bytes = MAX_MESSAGE_BYTES if self._samples else MAX_REQUEST_BYTES
        self._link = Link(
            config.mqtt,
            subscriptions,
            self._route,
            session=f"biomass-{config.device}-{store.id}",
            will=(topics.status, Status(state="offline").payload()),
            max_incoming_bytes=largest_bytes + _HEADER_BYTES,
        )
        self._courier = Courier(store, self._link, topics, self._status)
        self._outlet = StoreOutlet(store, self._link, topics, self._courier.wake)
        self._notifier, self._jobs, self._open = Notifier(), list[Job](), list[Job]()
        self._sample_job: SampleJob | None = None
        self._loading: Future[list[Predictor]] | None = None
        self._reload_problem: str | None = None

    def _route(self, message: Incoming) -> None:
        if self._samples and message.topic.startswith(self._topics.samples[:-2]):
            self._samples.offer(message)
        else:
            self._courier.offer(message)

    def run(self, stop: threading.Event, reload: threading.Event, open_job: OpenJob) -> None:
        if streams := open_job(self._config, self._predictors, self._outlet):
            self._jobs.append(streams)
        if self._samples:
            self._sample_job = SampleJob(self._samples, self._predictors, self._outlet)
            self._jobs.append(self._sample_job)
        self._open = list(self._jobs)
        with self._link, ThreadPoolExecutor(1, "courier") as pool:
            delivery = pool.submit(self._courier.run)
            try:
                self._announce("Ready")
                self._work(stop, reload, delivery)
            finally:
                self._notifier.tell("STOPPING=1")
                with ExitStack() as last:  # Each of these runs, whatever the others raise.
                    last.callback(self._finish, stop, delivery)
                    for job in self._open:
                        last.callback(job.close)
            delivery.result()

    def _work(self, stop: threading.Event, reload: threading.Event, delivery: Future[None]) -> None:
        while self._open and not stop.is_set() and not delivery.done():
            for job in list(self._open):
                # One job's wait must not hold up the other's input.
                shared_s = 0 if job is self._sample_job else 0.005
                if not job.step(0.1 if len(self._open) == 1 else shared_s):
                    self._open.remove(job)
                    job.close()
            self._notifier.feed(self._courier.beat)
            if self._loading and self._loading.done():
                self._swap(self._loading)
            elif reload.is_set() and not self._loading:
                reload.clear()
                self._loading = self._load_in_background()

    def _finish(self, stop: threading.Event, delivery: Future[None]) -> None:
        self._courier.stop()
        while not stop.is_set() and not delivery.done():
            wait([delivery], timeout=0.1)
        self._courier.stop(_FAREWELL_S)
        wait([delivery])
        self._store.db.return_to_disk()
        if self._store.db.problem:
            log.error("The disk still cannot be written, so the store lacks the latest results.")
        elif backlog := self._store.backlog():
            log.warning("%d messages are kept, to be sent at the next start.", backlog)

    def _load_in_background(self) -> Future[list[Predictor]]:
        """An engine can take minutes to build. The old model works on, and a stop does not wait."""
        loading = Future[list[Predictor]]()

        def load() -> None:
            try:
                loading.set_result(load_predictors(self._config))
            except Exception as error:
                loading.set_exception(error)

        threading.Thread(target=load, name="reload", daemon=True).start()
        return loading

    def _swap(self, loading: Future[list[Predictor]]) -> None:
        self._loading = None
        try:
            predictors = loading.result()
            for job in self._open:  # Only the first, for the streams, can refuse.
                job.use(predictors)
        except Exception as error:  # Whatever is wrong with a new bundle, the old one works.
            self._reload_problem = f"The reload failed, so the old model goes on. {error}"
            log.error("%s", self._reload_problem)
            return
        self._predictors, self._reload_problem = predictors, None
        self._announce("Reloaded")

    def _announce(self, event: str) -> None:
        models = ", ".join(f"{p.bundle.name} on {p.backend}" for p in self._predictors)
        summary = f"model {models or 'none'}, survey {self._store.survey_name()}"
        log.info("%s: %s", event, summary)
        if any(predictor.model.simulated for predictor in self._predictors):
            log.warning("This model was trained on simulated data. Do not use it on a crop.")
        self._notifier.tell("READY=1", f"STATUS={' '.join(summary.split())}")

    def _status(self) -> Status:
        health = [job.health() for job in self._jobs]
        sources = {name: source for job in health for name, source in job.sources.items()}
        problems = [self._reload_problem, *(problem for job in health for problem in job.problems)]
        dropped = sum(source.dropped for source in sources.values())
        return Status(
            state="online",
            model=", ".join(p.bundle.name for p in self._predictors) or None,
            model_hash=", ".join(p.bundle.hash for p in self._predictors) or None,
            backend=", ".join(dict.fromkeys(p.backend for p in self._predictors)) or None,
            results=self._outlet.results,
            results_per_s=self._outlet.results_per_s(),
            dropped=dropped + (self._samples.dropped if self._samples else 0),
            latency_ms=self._sample_job.latency_ms() if self._sample_job else None,
            sources=sources,
            problems=tuple(filter(None, problems)),
        )
