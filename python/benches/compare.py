"""Times redfence beside other Python clients, on the five nodes that `./dev python-bench` starts.

A cycle is one acquire and one release. The clients take turns, and each figure is the median of
the rounds.
"""

import argparse
import asyncio
import functools
import gc
import itertools
import logging
import os
import signal
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import aioredlock  # type: ignore[import-untyped]
import pottery
import redis
import redis.asyncio

import redfence

NODES = os.environ["REDFENCE_NODES"].split(",")
TASKS = 1000
# Long enough that no peer loses a lock while it works through its crowd.
LEASE = 60

names = (f"bench:{number}" for number in itertools.count())
AsyncCycle = Callable[[], Awaitable[None]]


def rate_of(cycle: Callable[[], object], seconds: float) -> float:
    began, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        cycle()
        count += 1
    return count / elapsed


async def crowd_rate_of(cycle: AsyncCycle, seconds: float) -> tuple[float, int]:
    """The cycles a second of TASKS tasks, and how many cycles failed."""
    began, done, failed = time.perf_counter(), 0, 0

    async def work() -> None:
        nonlocal done, failed
        while time.perf_counter() - began < seconds:
            try:
                await cycle()
                done += 1
            except Exception:  # noqa: BLE001 (each peer has its own)
                failed += 1

    await asyncio.gather(*(work() for _ in range(TASKS)))
    return done / (time.perf_counter() - began), failed


@contextmanager
def one_node_hung() -> Iterator[None]:
    pid = redis.Redis.from_url(NODES[-1]).info("server")["process_id"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def show(what: str, rates: list[float], note: str = "") -> None:
    spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
    print(f"{what:42} {statistics.median(rates):8,.0f} cycles/s ({spread}) {note}", flush=True)


def one_caller(rounds: int, seconds: float) -> None:
    client, masters = redfence.Client(NODES), {redis.Redis.from_url(node) for node in NODES}

    def ours() -> None:
        with client.mutex(next(names)).lock():
            pass

    def theirs() -> None:
        with pottery.Redlock(key=next(names), masters=masters):
            pass

    def ours_with_a_node_hung() -> float:
        with one_node_hung():
            rate = rate_of(ours, seconds)
        while client.status()["serving"] < len(NODES):
            time.sleep(0.1)
        return rate

    rate_of(ours, 0.2), rate_of(theirs, 0.2)
    runs = [
        (rate_of(ours, seconds), rate_of(theirs, seconds), ours_with_a_node_hung())
        for _ in range(rounds)
    ]
    parties = ["redfence", "pottery", "redfence, one node hung"]
    for party, rates in zip(parties, zip(*runs, strict=True), strict=True):
        show(f"one caller: {party}", list(rates))


async def our_cycle(client: redfence.asyncio.Client) -> None:
    async with client.mutex(next(names)).lock():
        pass


async def crowds(rounds: int, seconds: float) -> None:
    masters = {redis.asyncio.Redis.from_url(it, max_connections=2 * TASKS) for it in NODES}
    manager = aioredlock.Aioredlock(NODES)

    async def pottery_cycle() -> None:
        async with pottery.AIORedlock(key=next(names), masters=masters, auto_release_time=LEASE):
            pass

    async def aioredlock_cycle() -> None:
        async with await manager.lock(next(names), lock_timeout=LEASE):
            pass

    cycles: dict[str, AsyncCycle] = {
        "redfence": functools.partial(our_cycle, redfence.asyncio.Client(NODES)),
        "pottery": pottery_cycle,
        "aioredlock": aioredlock_cycle,
    }
    runs: dict[str, list[tuple[float, int]]] = {party: [] for party in cycles}
    for _ in range(1 + rounds):
        for party, cycle in cycles.items():
            runs[party].append(await crowd_rate_of(cycle, seconds))
    for party, (_warm_up, *results) in runs.items():
        failed = sum(count for _, count in results)
        show(f"{TASKS:,} tasks: {party}", [rate for rate, _ in results], f"{failed} failed")
    await manager.destroy()
    for master in masters:
        await master.aclose()


async def loop_steps(seconds: float) -> None:
    """Times each callback that the event loop runs for the crowd, from a client's first use on."""
    cycle, run = functools.partial(our_cycle, redfence.asyncio.Client(NODES)), asyncio.Handle._run
    walls: list[float] = []
    cpus: list[float] = []

    def timed(handle: asyncio.Handle) -> None:
        wall, cpu = time.perf_counter(), time.thread_time()
        run(handle)
        # The step that starts the crowd, or ends it, is the benchmark's own.
        if getattr(handle._callback, "__self__", None) is not own_task:  # type: ignore[attr-defined]
            cpus.append(time.thread_time() - cpu)
            walls.append(time.perf_counter() - wall)

    own_task = asyncio.current_task()
    # A collection would be charged to whichever step it falls into.
    gc.disable()
    with mock.patch.object(asyncio.Handle, "_run", timed):
        await crowd_rate_of(cycle, seconds)
    gc.enable()
    for clock, steps in ("CPU", sorted(cpus)), ("wall", sorted(walls)):
        at = [steps[int(share * (len(steps) - 1))] * 1e6 for share in (0.5, 0.999, 1)]
        print(
            f"steps of the event loop, {clock} time: median {at[0]:.0f} us, 99.9% {at[1]:.0f} us, "
            f"longest {at[2]:.0f} us; {sum(it > 1e-3 for it in steps)} of {len(steps):,} over 1 ms"
        )


async def memory(cycles: int) -> None:
    """Nine tenths of the cycles are those of 100 tasks, and the rest those of a plain client."""
    plain, client = redfence.Client(NODES), redfence.asyncio.Client(NODES)

    async def work() -> None:
        for _ in range(cycles * 9 // 10_000):
            await our_cycle(client)

    sizes = []
    for _ in range(10):
        await asyncio.gather(*(work() for _ in range(100)))
        for _ in range(cycles // 100):
            plain.mutex(next(names)).lock().release()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        sizes.append(f"{pages * os.sysconf('SC_PAGE_SIZE') / 2**20:.1f}")
    print(f"resident MiB after each tenth of {cycles:,} cycles:", *sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each round")
    parser.add_argument("--memory-cycles", type=int, default=1_000_000)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    redfence.Client(NODES).init()
    asyncio.run(memory(options.memory_cycles))
    asyncio.run(loop_steps(options.seconds))
    one_caller(options.rounds, options.seconds)
    asyncio.run(crowds(options.rounds, options.seconds))


if __name__ == "__main__":
    main()
