"""Creates a run's thread pool, and maps tasks over an executor."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack

_CLEANUP_TIMEOUT_SECONDS = 60


def create_thread_pool(worker_count: int, exit_stack: ExitStack) -> Executor:
    # numpy, Arrow and DuckDB release the GIL, and threads share the tables between passes without copying them.
    return exit_stack.enter_context(ThreadPoolExecutor(worker_count, thread_name_prefix="truedraw"))


def map_in_order[T](executor: Executor, tasks: Iterable[Callable[[], T]], max_pending: int) -> Generator[T]:
    """Yield the results of `tasks` in order, with at most `max_pending` submitted at a time.

    Closing the generator cancels the queued tasks and waits for the running ones.
    """
    pending: deque[Future[T]] = deque()

    def pop_result() -> T:
        # Wait before popping, so that an interrupt leaves the future in `pending` for the cleanup below.
        pending[0].exception()
        return pending.popleft().result()

    try:
        for task in tasks:
            pending.append(executor.submit(task))
            if len(pending) >= max_pending:
                yield pop_result()
        while pending:
            yield pop_result()
    finally:
        wait([future for future in pending if not future.cancel()], timeout=_CLEANUP_TIMEOUT_SECONDS)
