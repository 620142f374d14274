"""A progress bar on standard error, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None] | None]:
    """Yield a function to call with the completed fraction, or None if standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=1)
        # A diagnostic pass restarts the fraction from 0, and the bar must not move backwards.
        yield lambda fraction: bar.update(task, completed=max(min(fraction, 0.99), bar.tasks[task].completed))
