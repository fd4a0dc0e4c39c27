"""One module for each part of the console. A route parses, calls the service's functions and renders."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from tinyship_service.console.pages import audit, devices, new_rollout, overview, releases, rollouts, sign_in
from tinyship_service.console.rendering import STATIC

# In this order: /rollouts/new is no rollout's id, and the overview answers for what is left.
PARTS = (sign_in, releases, new_rollout, rollouts, devices, audit, overview)


def mount(app: FastAPI) -> None:
    for part in PARTS:
        app.include_router(part.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
