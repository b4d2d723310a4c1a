"""The web studio: a FastAPI server and a front end of plain ES modules in `static/`."""

from rayshift.studio.server import create_app, serve

__all__ = ["create_app", "serve"]
