"""An executor on a Dask cluster, whose tasks fail with a clear error when the cluster does."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from truedraw_audit.core.errors import AuditError, ExecutionError
from truedraw_audit.core.locations import redact

_CONNECT_TIMEOUT_SECONDS = 10
_FIRST_WORKER_TIMEOUT_SECONDS = 60
# Long enough for a nanny to restart the last worker.
NO_WORKER_TIMEOUT_SECONDS = 15
# For a scheduler that stops responding without closing its connections.
RESPONSE_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 1
_LOST_SCHEDULER = "--scheduler: lost the connection to the Dask scheduler; check that it is running, and retry"


class DaskExecutor(Executor):
    """Runs tasks on `client`. Its own executor would wait indefinitely for a worker, or for a result that was lost."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._lock = threading.Lock()
        # The futures that `submit` returned and that are unfinished, each with Dask's.
        self._pending: dict[Future[Any], Any] = {}
        self._failure: str | None = None
        self._stop_event = threading.Event()
        threading.Thread(target=self._monitor_cluster, name="truedraw-cluster-monitor", daemon=True).start()

    @property
    def is_scheduler_lost(self) -> bool:
        return self._failure == _LOST_SCHEDULER or self._client.status != "running"

    def submit[T](self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        try:
            # Dask would search the arguments for its own futures and collections.
            dask_future = self._client.submit(_OpaqueCall(partial(function, *arguments, **keywords)), pure=False)
        except Exception:
            if self.is_scheduler_lost:
                raise ExecutionError(_LOST_SCHEDULER) from None
            raise
        future = Future[T]()
        with self._lock:
            self._pending[future] = dask_future
        self._client.loop.add_callback(self._resolve_future, future, dask_future)
        if self._failure:
            self._fail_pending(self._failure)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Cancel the unfinished tasks. Dask can't interrupt those that are running, so they are not waited for."""
        self._stop_event.set()
        with self._lock:
            dask_futures = list(self._pending.values())
        if dask_futures and not self.is_scheduler_lost:
            with suppress(OSError):
                self._client.cancel(dask_futures)

    async def _resolve_future(self, future: Future[Any], dask_future: Any) -> None:
        # `future` may have been cancelled, or failed by `_monitor_cluster`.
        with suppress(InvalidStateError):
            try:
                result = await dask_future
            except (Exception, asyncio.CancelledError) as error:
                future.set_exception(self._translate_error(error, is_from_task=dask_future.status == "error"))
            else:
                future.set_result(result)
        with self._lock:
            del self._pending[future]

    def _translate_error(self, error: BaseException, *, is_from_task: bool) -> BaseException:
        from distributed import KilledWorker

        if isinstance(error, KilledWorker):
            return ExecutionError(
                "--scheduler: several Dask workers died while running one task; set --memory below the memory of each "
                "worker thread, and see the workers' logs"
            )
        if is_from_task:
            return error
        if isinstance(error, OSError) or self.is_scheduler_lost:
            return ExecutionError(_LOST_SCHEDULER)
        if isinstance(error, CancelledError | asyncio.CancelledError):
            return ExecutionError("--scheduler: the Dask scheduler cancelled a task, as a restart does; retry")
        return error

    def _monitor_cluster(self) -> None:
        last_worker_time = time.monotonic()
        while not self._failure and not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            try:
                if self._client.nthreads(callback_timeout=RESPONSE_TIMEOUT_SECONDS):
                    last_worker_time = time.monotonic()
            except Exception:  # A closed client raises errors of several types.
                self._fail_pending(_LOST_SCHEDULER)
                return
            if time.monotonic() - last_worker_time > NO_WORKER_TIMEOUT_SECONDS:
                self._fail_pending(
                    f"--scheduler: the Dask cluster has had no worker for {NO_WORKER_TIMEOUT_SECONDS} seconds; see "
                    "the workers' logs, start one and retry"
                )

    def _fail_pending(self, message: str) -> None:
        self._failure = message
        with self._lock:
            futures = list(self._pending)
        for future in futures:
            with suppress(InvalidStateError):
                future.set_exception(ExecutionError(message))


class _OpaqueCall[T]:
    def __init__(self, call: Callable[[], T]) -> None:
        self._call = call

    def __call__(self) -> T:
        return self._call()

    def __repr__(self) -> str:
        # Dask names a task after this text, and logs it if the task fails. The arguments may hold log data.
        return "truedraw"


def create_dask_executor(scheduler: Any, exit_stack: ExitStack) -> tuple[Executor, int]:
    """Return an executor and its total thread count, given a Dask scheduler's address or a `Client`."""
    try:
        from distributed import Client
    except ImportError:
        raise AuditError("--scheduler needs Dask: install truedraw with the [dask] extra") from None
    client = scheduler
    if isinstance(scheduler, str):
        try:
            client = Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except OSError, ValueError:
            raise ExecutionError(f"--scheduler: can't connect to a Dask scheduler at {redact(scheduler)}") from None
        # The client would log a traceback for each attempt to reconnect, before this module's own error.
        logger = logging.getLogger("distributed.client")

        def is_connected(_record: logging.LogRecord) -> bool:
            return bool(client.status == "running")

        logger.addFilter(is_connected)
        exit_stack.callback(logger.removeFilter, is_connected)
        exit_stack.callback(_close_client, client)
    try:
        client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_SECONDS)
        thread_count = sum(client.nthreads().values())
    except TimeoutError:
        raise ExecutionError(
            f"--scheduler: no Dask worker connected within {_FIRST_WORKER_TIMEOUT_SECONDS} seconds; start one and retry"
        ) from None
    except OSError:
        raise ExecutionError(_LOST_SCHEDULER) from None
    return exit_stack.enter_context(DaskExecutor(client)), max(thread_count, 1)


def _close_client(client: Any) -> None:
    # Without a scheduler, closing times out or fails, which must not replace the run's own error.
    with suppress(OSError):
        client.close(timeout=_POLL_INTERVAL_SECONDS)
