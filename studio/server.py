"""Serves the page on loopback, until Ctrl-C."""

import os
import signal
import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from edge_ml.errors import InputError
from studio.feed import Feed
from studio.guard import Guard


def listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give another --listen."
        ) from None


def serve(feed: Feed, listener: socket.socket) -> None:
    # NiceGUI opens its storage as it is imported. The page uses none, and so it gets none.
    os.environ["NICEGUI_STORAGE_PATH"] = os.devnull
    os.environ.pop("NICEGUI_REDIS_URL", None)
    from nicegui import app, ui

    from studio.page.frame import build
    from studio.page.session import Session

    session = Session(feed)
    ui.page("/")(lambda: build(session))
    app.on_shutdown(session.close)
    site = FastAPI(openapi_url=None)
    ui.run_with(
        site, title="edge-ml studio", dark=None, reconnect_timeout=30, show_welcome_message=False, tailwind=False
    )
    port = listener.getsockname()[1]
    config = uvicorn.Config(
        Guard(site, port), log_level="warning", ws_per_message_deflate=False, timeout_graceful_shutdown=2
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
