"""The map's web server. It only reads."""

import ipaddress
import mimetypes
import socket
import socketserver
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from xstatic.pkg import leaflet

from edge_runtime.errors import InputError
from edge_runtime.station import views
from edge_runtime.station.archive import Archive
from edge_runtime.station.collector import Collector
from edge_runtime.station.exports import CSV, GEOJSON
from edge_runtime.station.table import to_csv, to_fly_again, to_geojson

LOOPBACK, PORT = "127.0.0.1", 8080
_PAGE = Path(__file__).parent / "page"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_TYPES = {".geojson": "application/geo+json", ".js": "text/javascript", "": "application/json"}


class MapServer(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 64

    def __init__(
        self,
        listen: str | None,
        folder: Path,
        collector: Collector,
        problems: Callable[[], list[str]],
    ) -> None:
        """With no `listen`: loopback, on the usual port or else on a free one."""
        self.folder, self.collector, self.problems = folder, collector, problems
        self.files = {f"/{path.name}": path for path in _PAGE.iterdir()}
        self.files["/"] = _PAGE / "index.html"
        self.files |= {f"/{x}": Path(leaflet.BASE_DIR, x) for x in ("leaflet.js", "leaflet.css")}
        self.files |= {f"/{name}": folder / name for name in (CSV, GEOJSON)}
        host, port = _address(listen) if listen else (LOOPBACK, PORT)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            if listen:
                problem = f"Cannot listen on {listen}: {error.strerror}. Change --listen."
                raise InputError(problem) from error
            super().__init__((host, 0), _Handler)
        machine = socket.gethostname().lower()
        self.names = {"localhost", host, machine, f"{machine}.local"}
        shown = machine if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self.server_address[1]}/"


def _address(listen: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{LOOPBACK}:{listen}" if listen.isdigit() else f"//{listen}")
        if parts.hostname and not parts.path:
            return parts.hostname, PORT if parts.port is None else parts.port
    raise InputError(f"--listen {listen}: write it as PORT or HOST:PORT.")


class _Handler(BaseHTTPRequestHandler):
    server: MapServer
    timeout = 20

    def log_message(self, *_: Any) -> None:
        """A page polls every second."""

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def _is_own_name(self) -> bool:
        """Another site could point its name at this machine, and then read the results."""
        name = urlsplit(f"//{self.headers.get('Host', '')}").hostname or ""
        with suppress(ValueError):
            return ipaddress.ip_address(name) is not None
        return name in self.server.names

    def do_GET(self) -> None:
        try:
            if not self._is_own_name():
                self.send_error(HTTPStatus.FORBIDDEN, "Use the station's address or own name")
                return
            url = urlsplit(self.path)
            file = self.server.files.get(url.path)
            body = file.read_bytes() if file else self._computed(url.path, parse_qs(url.query))
        except (ValueError, OverflowError, IndexError):
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        except FileNotFoundError:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        suffix = (file or Path(url.path)).suffix
        kind = _TYPES.get(suffix) or mimetypes.types_map[suffix]
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _computed(self, path: str, query: dict[str, list[str]]) -> bytes:
        surveys = list(dict.fromkeys(map(int, query.get("survey", []))))
        after = query.get("after", ["0"])[0]
        with closing(Archive(self.server.folder)) as archive:
            if path == "/api/state":
                problems = self.server.problems()
                return views.state(archive, self.server.collector, problems, float(after))
            if path == "/api/results":
                return views.results(archive, surveys, int(after))
            if path == "/api/outlines":
                return views.outlines(archive, surveys[0])
            if path not in ("/passes.csv", "/refly.csv", "/refly.geojson"):
                raise FileNotFoundError(path)
            surveys = surveys or [number for (number,) in archive.rows("SELECT id FROM surveys")]
            every_pass = path == "/passes.csv"
            rows = [row for survey in surveys for row in archive.survey_rows(survey, every_pass)]
        encode = to_csv if path.endswith(".csv") else to_geojson
        return encode(rows if every_pass else to_fly_again(rows))
