"""The API's routes and authentication."""

import secrets
import time
from typing import Any

import fastapi

import red_jax
from red_jax.apps.serving import requests
from red_jax.apps.serving.service import Service
from red_jax.apps.web import apps, server


def create(service: Service, api_key: str | None = None) -> fastapi.FastAPI:
    """The page, its helplines and `/health` need no key. All of `/v1` does, if there is one."""
    app = apps.create(__package__, service.model.help)
    started = int(time.time())
    card = {"id": requests.MODEL, "object": "model", "created": started, "owned_by": "red_jax"}

    async def authorise(request: fastapi.Request) -> None:
        if api_key:
            _check_key(request, api_key)
        else:
            _check_host(request)

    api = fastapi.APIRouter(prefix="/v1", dependencies=[fastapi.Depends(authorise)])
    api.post("/chat/completions")(service.chat)
    api.post("/risk")(service.risk)
    api.post("/drafts")(service.drafts)
    api.post("/empathy")(service.empathy)

    @api.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @api.get("/models/{name}")
    async def model(name: str) -> dict[str, Any]:
        requests.check_model(name)
        return card

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {
            "status": "ready",
            "version": red_jax.__version__,
            "raw": service.raw,
            "keeps_both_ends": service.model.keeps_both_ends,
        }

    app.include_router(api)
    return app


def _check_key(request: fastapi.Request, api_key: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = secrets.compare_digest(given.strip().encode(), api_key.encode())
    if not (matches and scheme.lower() == "bearer"):
        raise apps.Refusal(
            401, "The API key is missing or wrong. Send 'Authorization: Bearer KEY'."
        )


def _check_host(request: fastapi.Request) -> None:
    """Refuses a non-loopback Host header, which means a proxy or DNS rebinding."""
    host = request.headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not server.is_loopback(name):
        raise apps.Refusal(403, "Only localhost is served, unless the server has an API key.")
