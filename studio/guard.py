"""Keeps other sites away from the page, and the page away from other hosts."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; form-action 'none'; frame-ancestors 'none'"


class Guard:
    """Refuses each request and websocket whose Host is not this server's, or whose Origin is not that Host."""

    def __init__(self, app: ASGIApp, port: int) -> None:
        self.app = app
        self.hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    def allows(self, headers: Headers) -> bool:
        host = headers.get("host")
        is_prefixed = "x-forwarded-prefix" in headers  # NiceGUI would load its scripts from there
        return host in self.hosts and headers.get("origin") in (None, f"http://{host}") and not is_prefixed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["content-security-policy"] = POLICY
            await send(message)

        if scope["type"] == "lifespan" or self.allows(Headers(scope=scope)):
            await self.app(scope, receive, send_with_policy)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse("The studio answers only its own page.", 403)(scope, receive, send)
