"""What the tests share beside their fixtures."""

import asyncio
import functools
import os
import re
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, ParamSpec

import redfence

P = ParamSpec("P")

NODES = os.environ["REDFENCE_NODES"].split(",")
# How many seconds anything may take that should be quick.
PATIENCE = 20
# The start of a script that runs in the `project` fixture.
PRELUDE = """
import asyncio, os, signal, sys, threading, time
import redfence
client = redfence.Client.from_file("redfence.toml")
"""


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def await_waiters(client: redfence.Client, name: str, count: int) -> None:
    eventually(lambda: client.inspect(name)["waiters"] == count)


def is_free(client: redfence.Client, name: str) -> bool:
    guard = client.mutex(name).try_lock()
    if guard:
        guard.release()
    return guard is not None


def in_event_loop(test: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    @functools.wraps(test)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        asyncio.run(test(*args, **kwargs))

    return run


def python(script: str, prelude: str = PRELUDE) -> list[str]:
    """The command that runs a script, which ends by itself if it hangs."""
    watchdog = "import signal; signal.alarm(60)\n"
    return [sys.executable, "-u", "-c", watchdog + prelude + textwrap.dedent(script)]


def run(script: str, prelude: str = PRELUDE) -> subprocess.CompletedProcess[str]:
    """Runs a script, which must succeed."""
    ended = subprocess.run(python(script, prelude), capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    return ended


def copy_from_guide(name: str) -> str:
    """Saves the example of docs/python.md that begins with this file name, and returns the name."""
    guide = (Path(__file__).parents[2] / "docs/python.md").read_text()
    [code] = re.findall(rf"```python\n(# {re.escape(name)}.*?)```", guide, re.DOTALL)
    Path(name).write_text(code)
    return name
