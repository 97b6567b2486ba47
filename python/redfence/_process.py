"""What runs once in each process: the thread that logs events, and the hooks of fork and exit."""

import atexit
import logging
import os
import threading
from contextlib import suppress

from . import _native, _waiting

# How many seconds the exit waits for the nodes, and then for the log.
LONGEST_RELEASE_AT_EXIT = 2.0
LONGEST_LOGGING_AT_EXIT = 0.5

logger = logging.getLogger("redfence")

# By process id, since a forked child has none of its parent's threads.
_log_threads: dict[int, threading.Thread] = {}

os.register_at_fork(before=_native.before_fork, after_in_parent=_native.after_fork_in_parent)


def attend() -> None:
    """Call it before each native call of a client, so that its events reach the log."""
    _native.log_debug_events(logger.isEnabledFor(logging.DEBUG))
    if (pid := os.getpid()) not in _log_threads:
        thread = threading.Thread(target=_log_events, name="redfence-log", daemon=True)
        if _log_threads.setdefault(pid, thread) is thread:
            # An interpreter that is exiting starts no thread, and locks work without this one.
            with suppress(RuntimeError):
                thread.start()


def _log_events() -> None:
    while events := _waiting.wait(_native.next_events(), in_background=True):
        for level, text in events:
            logger.log(level, "%s", text)


@atexit.register
def _release_everything() -> None:
    if thread := _log_threads.get(os.getpid()):
        _native.shut_down_all().wait(LONGEST_RELEASE_AT_EXIT)
        _native.close_log()
        # A daemon thread that is still writing to stderr would abort the interpreter.
        if thread.is_alive():
            thread.join(LONGEST_LOGGING_AT_EXIT)
