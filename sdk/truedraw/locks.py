"""A re-entrant lock that a signal handler's exception can't leave acquired."""

import _thread
import threading
from contextlib import suppress


class _SignalSafeLock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 can run a signal handler between a built-in `__enter__` and its `with` block.

    If the handler raises, the lock is never released, and every other thread that needs it blocks. There is no such
    point after an `__enter__` that is written in Python.
    """

    def __enter__(self) -> None:  # type: ignore[override]
        try:
            self.acquire()
        except BaseException:
            with suppress(RuntimeError):  # the wait was interrupted, so the lock is not held
                self.release()
            raise


def create_lock() -> threading.RLock:
    """Return a new re-entrant lock, which is cooperative if gevent has patched `threading`."""
    lock = threading.RLock()
    return _SignalSafeLock() if type(lock) is _SignalSafeLock.__base__ else lock
