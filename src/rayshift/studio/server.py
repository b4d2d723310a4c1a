"""Assembling the application and serving it."""

import ipaddress
import secrets
import socket
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from threadpoolctl import threadpool_limits

from rayshift.editing.turn import TurnRefusedError
from rayshift.errors import RayshiftError, ResourceUnavailableError, wrap_errors
from rayshift.files import PathLike
from rayshift.studio import edit, explore, runs
from rayshift.studio.registry import Registry
from rayshift.studio.security import SecurityMiddleware
from rayshift.studio.workers import Workers

STATIC_DIRECTORY = Path(__file__).with_name("static")
TOKEN_BYTE_COUNT = 24


def create_app(registry: Registry, token: str | None = None) -> FastAPI:
    """Create the ASGI application.

    Args:
        registry: The models and runs that requests may name.
        token: Secret that every API request must send. Without one, only requests addressed to a
            loopback host are answered.
    """
    workers = Workers()

    @asynccontextmanager
    async def manage_threads(_: FastAPI) -> AsyncGenerator[None]:
        # NumPy's idle BLAS threads spin after each small product, on cores that the browser needs.
        with threadpool_limits(1, user_api="blas"):
            yield
        workers.shut_down()
        registry.stop_inspections()

    # FastAPI's documentation page would load scripts from another site.
    app = FastAPI(openapi_url=None, lifespan=manage_threads)
    app.add_middleware(SecurityMiddleware, token=token)
    app.include_router(explore.create_router(registry, workers), prefix="/api")
    app.include_router(edit.create_router(registry, workers), prefix="/api")
    app.include_router(runs.create_router(registry), prefix="/api")
    app.mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True))

    @app.exception_handler(RayshiftError)
    def report_error(_: Request, error: RayshiftError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, HTTPStatus.BAD_REQUEST)

    @app.exception_handler(TurnRefusedError)
    def report_refusal(_: Request, error: TurnRefusedError) -> JSONResponse:
        """Use a status of its own, upon which the page offers to force the edit."""
        return JSONResponse({"detail": error.reason}, HTTPStatus.UNPROCESSABLE_CONTENT)

    @app.exception_handler(RequestValidationError)
    def report_invalid_field(_: Request, error: RequestValidationError) -> JSONResponse:
        """Name the field separately, so that the page can use its own label for it."""
        first_error = error.errors()[0]
        field = [part for part in first_error["loc"] if isinstance(part, str)][-1]
        detail = first_error["msg"].removeprefix("Input ")
        return JSONResponse({"detail": detail, "field": field}, HTTPStatus.BAD_REQUEST)

    return app


def serve(
    model: str,
    directories: Sequence[PathLike],
    host: str,
    port: int,
    device: str,
    on_listen: Callable[[str], None],
) -> None:
    """Serve the studio until the process is interrupted.

    Args:
        model: The model that is selected first.
        directories: Directories whose models and runs are listed.
        host: Address to listen on. Any but a loopback address requires a token.
        port: TCP port; 0 picks a free one.
        device: Device that renders and fits.
        on_listen: Called with the URL to open, token included, once the socket listens.
    """
    registry = Registry(model, directories, device)
    is_ipv6 = ":" in host
    context = f"cannot listen on {host}:{port}"
    with wrap_errors(context, OSError, error_type=ResourceUnavailableError):
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    with listener:
        # Nagle's algorithm would delay each frame by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        token = None if is_loopback else secrets.token_urlsafe(TOKEN_BYTE_COUNT)
        url_host = f"[{host}]" if is_ipv6 else host
        # A fragment never leaves the browser, so the token stays out of logs.
        on_listen(f"http://{url_host}:{port}/" + (f"#token={token}" if token else ""))
        config = uvicorn.Config(create_app(registry, token), log_level="warning")
        uvicorn.Server(config).run([listener])
