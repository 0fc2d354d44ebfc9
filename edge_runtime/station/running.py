"""The station as a whole. It owns the threads: network, collector, files and map."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from edge_runtime.delivery.lock import alone
from edge_runtime.delivery.notify import Notifier
from edge_runtime.delivery.settings import Mqtt
from edge_runtime.station.archive import Archive
from edge_runtime.station.collector import Collector
from edge_runtime.station.exports import Exports
from edge_runtime.station.web import MapServer


@dataclass(frozen=True)
class Station:
    url: str  # of the map
    collector: Collector
    _threads: tuple[Future[None], ...]

    def serve(self, stop: threading.Event) -> None:
        """Until `stop` is set, or one of the threads fails."""
        notifier = Notifier()
        notifier.tell("READY=1", f"STATUS=The map is at {self.url}")
        while not stop.is_set() and not wait(self._threads, 0.1, FIRST_COMPLETED).done:
            notifier.feed(self.collector.beat)
        notifier.tell("STOPPING=1")


@contextmanager
def open_station(
    mqtt: Mqtt, folder: Path, listen: str | None = None, devices: Sequence[str] = ()
) -> Iterator[Station]:
    """Collect into `folder`, from `devices` or from all, and serve the map.

    When the block ends, the files hold all that has arrived.
    """
    with ExitStack() as stack:
        stack.enter_context(alone(folder, "collector"))
        archive = stack.enter_context(closing(Archive(folder, create=True)))
        collector, exports = Collector(mqtt, archive, devices), Exports(folder)

        def problems() -> list[str]:
            return [*collector.problems(), *filter(None, [exports.problem])]

        server = stack.enter_context(MapServer(listen, folder, collector, problems))
        pool, stop = stack.enter_context(ThreadPoolExecutor(3, "station")), threading.Event()
        threads = []
        for run, end in (
            (lambda: server.serve_forever(0.1), server.shutdown),
            (exports.run, exports.stop),
            (lambda: collector.run(stop, exports.wake), stop.set),
        ):
            threads.append(pool.submit(run))
            stack.callback(threads[-1].result)
            stack.callback(end)
        yield Station(server.url, collector, tuple(threads))
