"""The rating page's server. It has no route to the results."""

from collections.abc import Callable
from typing import Annotated, Any

import fastapi
import pydantic
from fastapi import concurrency

from red_jax.apps.rating import assignments
from red_jax.apps.web import apps, bodies
from red_jax.config import settings
from red_jax.safety import helplines

_MAX_BODY_BYTES = 256 * 1024

_Key = Annotated[str, pydantic.StringConstraints(min_length=16, max_length=128)]
_Id = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, max_length=200)]


class _Request(settings.Settings):
    key: _Key
    rater: _Id = ""
    platform_id: _Id = ""
    study: _Id = ""  # The id of the study that the page has loaded.


class _Start(_Request):
    rater: _Id

    @pydantic.field_validator("rater")
    @classmethod
    def _is_an_id(cls, rater: str) -> str:
        if not rater or not rater.isprintable():
            raise ValueError("An id is one line of visible characters")
        return rater


class _Ratings(_Request):
    ratings: list[assignments.Rating]
    finish: bool = False
    revision: _Id | None = None


def create(service: assignments.AssignmentService, help: helplines.Help) -> fastapi.FastAPI:
    app = apps.create(__package__, help)
    study = service.study

    @app.get("/api/study")
    async def describe() -> dict[str, Any]:
        rules = {"ask", "batch_size", "min_seconds", "abandon_minutes", "max_batches"}
        asked = [{"name": name, **one._asdict()} for name, one in study.design.questions.items()]
        own = {"consent": study.consent, "id": study.id, "questions": asked}
        return study.design.model_dump(include=rules) | own

    def add_route(path: str, schema: type[_Request], act: Callable[..., assignments.View]) -> None:
        @app.post(path)
        async def answer(request: fastapi.Request) -> assignments.View:
            fields = dict((await bodies.read(request, _MAX_BODY_BYTES)).parse(schema))
            if fields.pop("study") not in ("", study.id):
                raise apps.Refusal(409, "Another study is now at this address. Reload the page.")
            return await concurrency.run_in_threadpool(act, **fields)

    add_route("/api/resume", _Start, service.resume)
    add_route("/api/start", _Start, service.start)
    add_route("/api/another", _Start, service.another)
    add_route("/api/ratings", _Ratings, service.rate)
    return app
