"""Process lifecycle of loggers and sinks: reset after a fork or unpickling, and close at exit."""

import atexit
import itertools
import logging
import mmap
import os
import sys
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, ClassVar
from weakref import WeakValueDictionary


class ProcessResource(ABC):
    """An object whose locks, threads, files and counters belong to one process. Its constructor calls `track`."""

    _process_attributes: ClassVar[tuple[str, ...]]
    """The attributes that `_reset` sets. They are not pickled."""

    @abstractmethod
    def _reset(self) -> None:
        """Create the per-process state, and discard any that was inherited from the parent process."""

    @abstractmethod
    def close(self) -> object: ...

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._process_attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        track(self)


def _create_fork_marker() -> mmap.mmap | bytes:
    if sys.platform == "linux":
        with suppress(OSError):
            page = mmap.mmap(-1, 1, flags=mmap.MAP_PRIVATE)
            page.madvise(_MADV_WIPEONFORK)
            page[0] = 1
            return page
    return b"\0"


_MADV_WIPEONFORK = 18

fork_marker = _create_fork_marker()
"""While its byte is nonzero, `reset_if_forked` has nothing to do, which saves a system call for each record.

Linux zeroes it in a forked child. On other systems it is always zero.
"""

# The process for which the tracked resources were last reset.
_pid = os.getpid()
_resources: WeakValueDictionary[int, ProcessResource] = WeakValueDictionary()
_resource_ids = itertools.count()
_reset_lock = threading.Lock()


def track(resource: ProcessResource) -> None:
    """Initialise `resource`, and register it for reset after a fork and close at exit without keeping it alive."""
    reset_if_forked()
    resource._reset()
    _resources[next(_resource_ids)] = resource


def reset_if_forked() -> None:
    """Reset all resources after a fork from C, such as uWSGI's, which runs none of Python's fork hooks."""
    if _pid != os.getpid():
        with _reset_lock:
            if _pid != os.getpid():
                _reset_after_fork()


def _list_resources() -> list[ProcessResource]:
    return [resource for reference in _resources.valuerefs() if (resource := reference()) is not None]


def _reset_after_fork() -> None:
    global _pid
    for resource in _list_resources():
        resource._reset()
    _pid = os.getpid()
    if isinstance(fork_marker, mmap.mmap):
        fork_marker[0] = 1
    # `multiprocessing` clears a child's atexit handlers after this hook, and then runs its own fork hooks.
    if multiprocessing_util := sys.modules.get("multiprocessing.util"):
        multiprocessing_util.register_after_fork(_close_all, _register_exit_handler)


def _register_exit_handler(_registered_object: object = None) -> None:
    atexit.unregister(_close_all)
    atexit.register(_close_all)


def _close_all() -> None:
    reset_if_forked()
    # Newest first: a logger before its sink, and a wrapper before the sink that it wraps.
    for resource in reversed(_list_resources()):
        try:
            resource.close()
        except Exception as error:
            logging.getLogger("truedraw").error("%s did not close at exit: %r", type(resource).__name__, error)


_register_exit_handler()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
