"""Offers requests at a fixed rate, whatever the replies do, and steps the rate up."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol

import numpy as np
from msgspec import Struct

from flyrank.load.plan import Plan
from flyrank_protocol.errors import Busy, FlyrankError
from flyrank_protocol.messages import Usage

_TIMER_SLACK = 0.002
_MOST_AT_ONCE = 4000
_SATURATED = 0.52  # of the offered rate, so that the last step is at twice the capacity or more


class Target(Protocol):
    async def send(self, number: int) -> bool:
        """One request, to its end. False if it was one that wants no answer."""

    async def usage(self) -> Usage:
        """Of all its processes together."""


class Step(Struct):
    """Rates are a second, and times are in seconds."""

    offered: float
    goodput: float  # answers that came during the step
    p50: float | None
    p99: float | None
    sent: int
    refused: int
    refusal_p99: float | None
    failed: dict[str, int]  # by cause
    lag: float  # the most that the sender itself was behind
    memory: int
    files: int


async def patiently[T](request: Callable[[], Awaitable[T]]) -> T:
    """For what only sets a test up: a refusal is waited out, and not counted."""
    while True:
        try:
            return await request()
        except Busy as refusal:
            await asyncio.sleep(refusal.retry_after)


async def climb(target: Target, plan: Plan) -> AsyncIterator[Step]:
    sent = 0
    for number in range(plan.steps):
        yield (step := await _offer(target, plan.rate * plan.growth**number, plan, sent))
        sent += step.sent
        if plan.growth > 1 and step.goodput < _SATURATED * step.offered:
            return


async def _offer(target: Target, rate: float, plan: Plan, first: int) -> Step:
    answers: list[tuple[float, float]] = []  # when each came, and how long it took
    refusals: list[float] = []
    failed: Counter[str] = Counter()
    running: set[asyncio.Task[None]] = set()
    unanswered = 0

    async def one(number: int, due: float) -> None:
        nonlocal unanswered
        # From when it was due, or a sender that falls behind would hide the wait.
        started = min(time.monotonic(), due + _TIMER_SLACK)
        try:
            async with asyncio.timeout(plan.timeout):
                if await target.send(number):
                    answers.append((now := time.monotonic(), now - started))
                else:
                    unanswered += 1
        except Busy:
            refusals.append(time.monotonic() - started)
        except TimeoutError:
            failed[f"No answer came within {plan.timeout:g} s."] += 1
        except FlyrankError as error:
            failed[str(error)] += 1

    start, lag, sent = time.monotonic(), 0.0, 0
    end = start + plan.seconds
    while (due := start + sent / rate) < end and (now := time.monotonic()) < end + 1:
        if due > now or not sent % 16:
            await asyncio.sleep(max(due - now, 0))
        lag, sent = max(lag, time.monotonic() - due), sent + 1
        if len(running) < _MOST_AT_ONCE:
            running.add(task := asyncio.create_task(one(first + sent, due)))
            task.add_done_callback(running.discard)
        else:
            failed[f"It was not sent, since {_MOST_AT_ONCE:,} were unanswered."] += 1
    await asyncio.gather(*running, asyncio.sleep(end - time.monotonic()))
    used, seconds = await target.usage(), [took for _, took in answers]
    return Step(
        offered=rate * (1 - unanswered / sent),
        goodput=sum(came <= end for came, _ in answers) / plan.seconds,
        p50=_quantile(seconds, 0.5),
        p99=_quantile(seconds, 0.99),
        sent=sent,
        refused=len(refusals),
        refusal_p99=_quantile(refusals, 0.99),
        failed=dict(failed),
        lag=lag,
        memory=used.memory,
        files=used.files,
    )


def _quantile(seconds: list[float], share: float) -> float | None:
    return float(np.quantile(seconds, share)) if seconds else None
