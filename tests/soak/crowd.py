"""Many clients at once, of whom some misbehave. Each judges what it gets."""

import asyncio
import contextlib
import random
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable

from answers import answer_in
from async_http import Connection, ask
from catalogue import IDLE_SECONDS, Entry
from http_reply import BadReply, CutShort, Reply

CLIENTS = 200
HANG_SECONDS = 180
# How much longer the crowd stays for a kind of request that has not been answered yet.
OVERTIME_SECONDS = 300
RIGHT, BUSY, FAILED = "right", "busy", "failed"

# One attempt. It returns the server's reply if that was "busy", and raises BadReply for what is wrong.
Visit = Callable[[random.Random], Awaitable[Reply | None]]


def judge(entry: Entry, reply: Reply) -> Reply | None:
    if reply.status != 200:
        message = reply.refusal()
        if reply.is_busy:
            return reply
        if reply.status != entry.status:
            raise BadReply(f"{reply.status} in place of {entry.status}: {message}")
    elif entry.status != 200 or answer_in(reply) != entry.answer:
        raise BadReply("the answer is not that of the server with a generous budget")
    return None


class Crowd:
    def __init__(self, port: int, catalogue: list[Entry]) -> None:
        self.port = port
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in catalogue:
            self.entries[entry.kind].append(entry)
        self.good = [entry for entry in catalogue if entry.status == 200]
        self.visits: dict[str, Visit] = {kind: self.asking(kind) for kind in self.entries} | {
            "leaves while sending": self.leave_while_sending,
            "leaves while waiting": self.leave_while_waiting,
            "leaves while reading": self.leave_while_reading,
            "stops reading for a moment": lambda chance: self.stall(chance, IDLE_SECONDS / 6),
            "stops reading for long": lambda chance: self.stall(chance, IDLE_SECONDS * 3),
            "uploads in pieces": self.upload_in_pieces,
            "uploads a byte at a time": self.trickle,
        }
        self.outcomes: dict[str, Counter[str]] = {kind: Counter() for kind in self.visits}
        self.failures: Counter[str] = Counter()

    def unanswered(self) -> list[str]:
        return [kind for kind, outcomes in self.outcomes.items() if not outcomes[RIGHT]]

    async def run(self, seconds: float, seed: int) -> None:
        end = time.monotonic() + seconds

        def is_over() -> bool:
            late_seconds = time.monotonic() - end
            return late_seconds > (OVERTIME_SECONDS if self.unanswered() and not self.failures else 0)

        kinds = list(self.visits)
        await asyncio.gather(
            *(
                self.client(kinds[index % len(kinds)], random.Random(f"{seed} {index}"), is_over)
                for index in range(CLIENTS)
            )
        )

    async def client(self, kind: str, chance: random.Random, is_over: Callable[[], bool]) -> None:
        while not is_over():
            try:
                async with asyncio.timeout(HANG_SECONDS):
                    busy = await self.visits[kind](chance)
                self.outcomes[kind][BUSY if busy else RIGHT] += 1
            except (BadReply, OSError, ValueError) as error:
                self.outcomes[kind][FAILED] += 1
                self.failures[f"{kind}: {type(error).__name__}: {error}"] += 1
                busy = None
            await asyncio.sleep((int(busy.headers["Retry-After"]) if busy else 0) + chance.uniform(0, 0.2))
            # Some give up, or in the end all would be waiting for the busiest model.
            if not busy or chance.random() < 0.3:
                kind = chance.choice(list(self.visits))

    def asking(self, kind: str) -> Visit:
        async def visit(chance: random.Random) -> Reply | None:
            entry = chance.choice(self.entries[kind])
            return judge(entry, await ask(self.port, entry.request))

        return visit

    async def leave_while_sending(self, chance: random.Random) -> None:
        request = chance.choice(self.good).request
        sent_bytes = chance.choice([0, 30, chance.randrange(len(request)), len(request) - 1])
        async with Connection(self.port) as connection:
            if chance.random() < 0.5:
                connection.reset_on_close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(connection.send(memoryview(request)[:sent_bytes]), 1)

    async def leave_while_waiting(self, chance: random.Random) -> None:
        """In the queue, at the encoder, in prefill or in decoding, as the time falls."""
        async with Connection(self.port) as connection:
            if chance.random() < 0.5:
                connection.reset_on_close()
            await connection.send(chance.choice(self.good).request)
            await asyncio.sleep(10 ** chance.uniform(-3, 0.5))

    async def leave_while_reading(self, chance: random.Random) -> Reply | None:
        entry = chance.choice([entry for entry in self.good if "stream" in entry.kind or "logprobs" in entry.kind])
        async with Connection(self.port, receive_buffer_bytes=4096) as connection:
            await connection.send(entry.request)
            await connection.receive(200)
            return None if connection.received.startswith(b"HTTP/1.1 200") else judge(entry, await connection.reply())

    async def stall(self, chance: random.Random, seconds: float) -> Reply | None:
        entry = chance.choice(self.entries["long stream"])
        async with Connection(self.port, receive_buffer_bytes=4096) as connection:
            await connection.send(entry.request)
            await connection.receive(200)
            is_streaming = connection.received.startswith(b"HTTP/1.1 200")
            if is_streaming:
                await asyncio.sleep(seconds)
            try:
                return judge(entry, await connection.reply())
            except CutShort:
                if is_streaming and seconds > IDLE_SECONDS:
                    return None
                raise

    async def upload_in_pieces(self, chance: random.Random) -> Reply | None:
        entry = chance.choice(self.good)
        piece_bytes = len(entry.request) // 5 + 1
        async with Connection(self.port) as connection:
            for start in range(0, len(entry.request), piece_bytes):
                await connection.send(memoryview(entry.request)[start : start + piece_bytes])
                await asyncio.sleep(0.05)
            return judge(entry, await connection.reply())

    async def trickle(self, chance: random.Random) -> Reply | None:
        request = chance.choice([entry for entry in self.good if len(entry.request) > 2000]).request
        position = chance.choice([1, request.index(b"\r\n\r\n") + 5])
        async with Connection(self.port) as connection:
            await connection.send(request[:position])
            reply = asyncio.create_task(connection.reply())
            while not (await asyncio.wait([reply], timeout=0.5))[0]:
                await connection.send(request[position : position + 1])
                position += 1
            return judge(Entry("too slow", request, 408), reply.result())
