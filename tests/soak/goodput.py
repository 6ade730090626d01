"""Completions a second: at best, and when ten times as many are offered."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from async_http import COMPLETIONS, ask, post
from catalogue import QUEUE_SECONDS
from crowd import HANG_SECONDS
from http_reply import BadReply

OVERLOAD = 10
# Of the peak's search. The last one keeps a full batch busy.
CONCURRENCIES = (2, 8, 32)
PROMPT_TOKENS, ANSWER_TOKENS = 300, 24
WINDOW_SECONDS = 2.5


@dataclass
class Goodput:
    port: int
    chance: random.Random
    peak_rates: list[float] = field(default_factory=list)
    offered_rates: list[float] = field(default_factory=list)
    overloaded_rates: list[float] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)
    completion_times: list[float] = field(default_factory=list)

    async def complete(self) -> None:
        # No prompt comes twice, so the prefix cache helps neither side.
        prompt = self.chance.choices(range(256), k=PROMPT_TOKENS)
        request = post(COMPLETIONS, model="text", prompt=prompt, max_tokens=ANSWER_TOKENS, ignore_eos=True)
        try:
            async with asyncio.timeout(HANG_SECONDS):
                reply = await ask(self.port, request)
            if reply.is_busy:
                reply.refusal()
            elif reply.status == 200 and reply.json()["usage"]["completion_tokens"] == ANSWER_TOKENS:
                self.completion_times.append(time.monotonic())
            else:
                raise BadReply(f"{reply.status}: {reply.body[:200]!r}")
        except (BadReply, OSError, ValueError) as error:
            self.failures[f"goodput: {type(error).__name__}: {error}"] += 1

    async def rate_under(self, load: list[asyncio.Task[None]], settling_seconds: float) -> float:
        """Leaves out the start and the end of the load, and counts from one completion to another."""
        await asyncio.sleep(settling_seconds)
        start = time.monotonic()
        times = self.completion_times
        times.clear()
        while len(times) < 2 or times[-1] - times[0] < WINDOW_SECONDS:
            await asyncio.sleep(0.05)
            if time.monotonic() - start > HANG_SECONDS:
                self.failures["goodput: nothing is completed"] += 1
                break
        for task in load:
            task.cancel()
        await asyncio.wait(load)
        return (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0

    async def closed_loop(self, concurrency: int) -> float:
        async def client() -> None:
            while True:
                await self.complete()

        return await self.rate_under([asyncio.create_task(client()) for _ in range(concurrency)], 0.3)

    async def open_loop(self, rate: float) -> float:
        """Requests come at random times, whatever becomes of them, and heed no Retry-After."""
        start, sent = time.monotonic(), 0

        async def arrivals() -> None:
            nonlocal sent
            due = start
            async with asyncio.TaskGroup() as requests:
                while True:
                    due += self.chance.expovariate(rate)
                    await asyncio.sleep(due - time.monotonic())
                    requests.create_task(self.complete())
                    sent += 1

        # By then the queue is full, and its oldest requests are timing out.
        completed = await self.rate_under([asyncio.create_task(arrivals())], QUEUE_SECONDS)
        self.offered_rates.append(sent / (time.monotonic() - start))
        return completed

    async def run(self, seconds: float) -> None:
        """The two loads take turns, so that a change in the machine's speed falls on both."""
        end = time.monotonic() + seconds
        rate, concurrency = max([(await self.closed_loop(clients), clients) for clients in CONCURRENCIES])
        while rate and (not self.peak_rates or time.monotonic() < end):
            self.overloaded_rates.append(await self.open_loop(OVERLOAD * rate))
            rate = await self.closed_loop(concurrency)
            self.peak_rates.append(rate)
