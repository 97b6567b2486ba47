"""Python beside Rust and the command line."""

import asyncio
import itertools
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import PATIENCE, await_waiters

import redfence

ROUNDS = 15
COMMAND_LINE = f"""
for round in $(seq {ROUNDS}); do
  redfence --config redfence.toml run shared -- sh -c '
    echo in cli $REDFENCE_TOKEN; sleep 0.002; echo out cli $REDFENCE_TOKEN' >>ledger || exit
done
"""


def test_rust_python_and_the_command_line_take_turns(
    project: Path, client: redfence.Client, async_client: redfence.asyncio.Client
) -> None:
    ledger = project / "ledger"
    ledger.touch()

    async def contend() -> None:
        with ledger.open("a", buffering=1) as lines:
            for _ in range(ROUNDS):
                async with async_client.mutex("shared").lock() as guard:
                    lines.write(f"in python {guard.token}\n")
                    await asyncio.sleep(0.002)
                    lines.write(f"out python {guard.token}\n")

    with ThreadPoolExecutor() as pool, client.mutex("shared").lock():
        python = pool.submit(asyncio.run, contend())
        others = [
            subprocess.Popen(["contender", "redfence.toml", ledger, str(ROUNDS)]),
            subprocess.Popen(["sh", "-c", COMMAND_LINE]),
        ]
        # All three are in the queue before the first gets the lock.
        await_waiters(client, "shared", 3)
    python.result()
    assert [it.wait(PATIENCE) for it in others] == [0, 0]

    lines = [line.split() for line in ledger.read_text().splitlines()]
    holds = [line[1:] for line in lines[::2]]
    assert lines == [[edge, *hold] for hold in holds for edge in ("in", "out")]
    assert len(holds) == 3 * ROUNDS
    assert all(int(one[1]) < int(then[1]) for one, then in itertools.pairwise(holds))
    assert {party for party, _ in holds[:3]} == {"rust", "python", "cli"}
