"""The service's `Outlet`: the store, the courier and the link, as a job sees them."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence

from edge_runtime.delivery.link import Link
from edge_runtime.delivery.store import Store
from edge_runtime.messages import Outline, PlotEstimate, Topics, Track

log = logging.getLogger(__name__)
RATE_WINDOW_S = 10
_LOGGED = 10  # Past this many failures at once, only their counts are logged.


class StoreOutlet:
    def __init__(self, store: Store, link: Link, topics: Topics, wake: Callable[[], None]) -> None:
        self.results = 0
        self._store, self._link, self._track, self._wake = store, link, topics.track, wake
        self._recent: deque[tuple[float, int]] = deque(maxlen=1 << 16)

    def survey(self) -> str:
        return self._store.survey_name()

    def describe(self, outlines: Sequence[Outline]) -> None:
        self._store.describe(outlines)
        self._wake()

    def statuses(self) -> dict[tuple[str, str], str]:
        return self._store.statuses()

    def add(self, estimates: Sequence[PlotEstimate]) -> None:
        if not estimates:
            return
        self._store.add(estimates)
        self._wake()
        self.results += len(estimates)
        self._recent.append((time.monotonic(), len(estimates)))
        failed = [estimate for estimate in estimates if estimate.status != "ok"]
        if len(failed) > _LOGGED:
            counts = Counter(estimate.status for estimate in failed)
            log.warning("No value: %s", ", ".join(f"{n} {x}" for x, n in counts.items()))
            return
        for estimate in failed:
            why = ": ".join(filter(None, (estimate.status, estimate.detail)))
            log.warning("Plot %r: %s", estimate.plot_id, why)

    def track(self, point: Track) -> None:
        self._link.send(self._track, point.payload())

    def results_per_s(self) -> float:
        since = time.monotonic() - RATE_WINDOW_S
        return sum(count for at, count in self._recent.copy() if at > since) / RATE_WINDOW_S
