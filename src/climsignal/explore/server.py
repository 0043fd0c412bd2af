"""The page, its uploads and its downloads over HTTP, for this computer's own browser alone."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from functools import partial
from typing import Any

from bokeh.document import Document
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import ErrorHandler, RequestHandler

from climsignal.explore.downloads import DOWNLOADS
from climsignal.explore.engine import MOST_TABLE_BYTES, Engine, cause_of
from climsignal.explore.page import Page
from climsignal.runtime.errors import InputError

_MOST_MESSAGE_BYTES = 2**16
# Any port is taken, since an SSH tunnel may change it. A name that an attacker controls is neither of these.
_HOSTS = ("127.0.0.1", "localhost")


class Server:
    """Runs in a thread of its own, so that a notebook stays free."""

    def __init__(self, engine: Engine, listener: socket.socket) -> None:
        started = Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]]()
        serving = _serve(engine, listener, started)
        self._thread = threading.Thread(target=asyncio.run, args=(serving,), daemon=True)
        self._thread.start()
        self._loop, self._closing = started.result()

    def wait(self) -> None:
        while self._thread.is_alive():
            self._thread.join(0.5)  # On Windows, Ctrl+C does not end a longer wait.

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()


async def _serve(engine: Engine, listener: socket.socket, started: Future) -> None:
    try:
        application = _Application(
            {"/": partial(_open_page, engine)},
            extra_patterns=[
                ("/table", _Upload, {"engine": engine}),
                (f"/({'|'.join(DOWNLOADS)})", _Download, {"engine": engine}),
            ],
            extra_websocket_origins=[f"{host}:*" for host in _HOSTS],
            websocket_max_message_size_bytes=_MOST_MESSAGE_BYTES,
            # Bokeh would otherwise copy these into the page, with other local programs' cookies.
            include_headers=[],
            include_cookies=[],
        )
        http = HTTPServer(application, max_body_size=MOST_TABLE_BYTES)
        listener.setblocking(False)
        http.add_sockets([listener])
        server, closing = BaseServer(IOLoop.current(), application, http), asyncio.Event()
        server.start()
    except Exception as problem:
        started.set_exception(problem)
        return
    started.set_result((asyncio.get_running_loop(), closing))
    await closing.wait()
    server.stop()
    await http.close_all_connections()


def _open_page(engine: Engine, document: Document) -> None:
    Page(engine, document)  # The document keeps it, through its callback.


def _is_allowed(request: HTTPServerRequest) -> bool:
    """Another site may link to the page, and a notebook may frame it. Nothing else may come from outside."""
    headers, origin = request.headers, f"http://{request.host}"
    if request.host_name not in _HOSTS or headers.get("Origin", origin) != origin:
        return False
    is_visit = request.path == "/" and headers.get("Sec-Fetch-Mode") == "navigate"
    return is_visit or headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")


class _Application(BokehTornado):
    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        if _is_allowed(request):
            return super().find_handler(request, **options)
        return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403})


class _Handler(RequestHandler):
    def initialize(self, engine: Engine) -> None:
        self.engine = engine
        self.set_header("X-Content-Type-Options", "nosniff")

    def refuse(self, problem: InputError) -> None:
        self.set_status(422)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.write(cause_of(problem))


class _Upload(_Handler):
    async def post(self) -> None:
        try:
            table = await self.engine.call(self.engine.upload, self.get_argument("name"), self.request.body)
            self.write(table.scenarios)
        except InputError as problem:
            self.refuse(problem)


class _Download(_Handler):
    async def get(self, name: str) -> None:
        media_type, write = DOWNLOADS[name]
        try:
            choices = self.engine.read(self.request.query)
            *_, view = [view async for view in self.engine.views(choices) if view]
            self.write(await self.engine.call(write, view))
        except InputError as problem:
            return self.refuse(problem)
        self.set_header("Content-Type", media_type)
        self.set_header("Content-Disposition", f'attachment; filename="{name}"')
        return None
