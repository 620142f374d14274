"""A FastAPI ranker that logs each decision with its true propensity, and takes clicks.

    pip install fastapi gunicorn uvicorn
    gunicorn --chdir examples --preload --workers 4 --worker-class uvicorn.workers.UvicornWorker ranker_service:app
    curl 'localhost:8000/rank?user_id=u-1'
    curl -X POST 'localhost:8000/click?request_id=REQUEST_ID&item=ITEM'
    truedraw audit examples/logs --target greedy

RANKER_LOGS names another directory for the log.
"""

import os
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import numpy as np
from fastapi import FastAPI, Query
from numpy.typing import NDArray
from pydantic import BaseModel

from truedraw import DecisionLogger, FileSink, PlackettLuce

Id = Annotated[str, Query(min_length=1, max_length=200)]

CATALOGUE = [f"article-{number}" for number in range(20)]

# Built once, before gunicorn forks. Each worker becomes a separate producer, with its own file.
log = DecisionLogger(
    PlackettLuce(temperature=0.5, epsilon=0.05, transform="log"),
    FileSink(os.environ.get("RANKER_LOGS", "logs")),
    surface="home",
    model_version="toy-1",
)


class Ranking(BaseModel):
    request_id: str
    items: list[str]


def predict_click_rates(user_id: str) -> NDArray[np.float64]:
    """Return placeholder scores. Replace this with your model."""
    return np.random.default_rng(zlib.crc32(user_id.encode())).beta(2, 30, size=len(CATALOGUE))


@asynccontextmanager
async def manage_logger(app: FastAPI) -> AsyncIterator[None]:
    # A server that stops on a signal may skip Python's exit handlers, so close the logger here.
    with log:
        yield


app = FastAPI(lifespan=manage_logger)


@app.get("/rank")
async def rank_items(user_id: Id) -> Ranking:
    decision = log.decide(None, CATALOGUE, predict_click_rates(user_id), slots=3, user_id=user_id)
    return Ranking(request_id=str(decision.request_id), items=decision.items)


@app.post("/click")
async def record_click(request_id: Id, item: Id) -> dict[str, bool]:
    # With a fixed event id, a double click or a retried call counts once.
    return {"logged": log.reward(request_id, 1.0, item=item, name="click", event_id="click")}
