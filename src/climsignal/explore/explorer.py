"""`Explorer`, which can be imported without the libraries of the `explore` extra."""

import errno
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from climsignal.runtime.errors import InputError

if TYPE_CHECKING:
    from climsignal.data.forcing import TableLike
    from climsignal.emulator.emulator import Emulator

LOOPBACK = "127.0.0.1"


class Explorer:
    """Serves the explorer's page to this computer alone, until it is closed. A notebook shows it in a cell.

    Parameters
    ----------
    model
        An emulator, its folder, or a built-in's name.
    forcing
        A table whose scenarios the page offers. One can also be uploaded there.
    years
        The first and the last that are drawn. Changes count from the first 20. By default they run from
        2005, or from the emulator's first year if that is later, to 2099.
    port
        On 127.0.0.1. By default, any that is free.
    device
        `auto`, `cpu` or `cuda`.

    Attributes
    ----------
    url
        The page's address.
    """

    def __init__(
        self,
        model: "str | Path | Emulator" = "builtin:world",
        forcing: "TableLike | None" = None,
        *,
        years: tuple[int, int] | None = None,
        port: int = 0,
        device: str = "auto",
    ) -> None:
        if not (find_spec("bokeh") and find_spec("tomli_w")):
            raise InputError(
                "The explorer needs Bokeh and Tomli-W. In your copy of climsignal, run: "
                'pip install ".[explore]"'
            )
        listener = _listen(port)
        self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        try:
            from climsignal.explore.engine import Engine

            self._engine = Engine(model, forcing, years, device)
        except BaseException:
            listener.close()
            raise
        from climsignal.explore.server import Server

        self._server = Server(self._engine, listener)

    def wait(self) -> None:
        """Block until the explorer is closed."""
        self._server.wait()

    def close(self) -> None:
        """Stop serving, and free the port."""
        self._server.close()
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Explorer at {self.url}>"

    def _repr_html_(self) -> str:
        frame = 'title="climsignal explorer" width="100%" height="900" style="border: 0"'
        return f'<iframe src="{self.url}" {frame}></iframe>'


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as cause:
        problem = "is in use" if cause.errno == errno.EADDRINUSE else "is closed to you"
        raise InputError(f"Port {port} {problem}. Choose another with --port, or 0 for any.") from cause
