"""Process-wide settings that shorten a short run. Only the command applies them, because it owns its process."""

import atexit
import gc
import os
import sys
from importlib.machinery import ModuleSpec


class _PandasBlocker:
    """A `sys.meta_path` finder that reports pandas as not installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
        return None


def configure_process() -> None:
    # The engine has its own workers, and a BLAS thread pool would compete with them for CPUs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Otherwise pydantic reads the metadata of every installed distribution, to search for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Garbage collection over the imported libraries, during the run and at exit, takes a fifth of a small run.
    # The imports of an audit allocate about half as many objects as this threshold.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)


def import_arrow_without_pandas() -> None:
    """Keep pyarrow from importing pandas, which takes a quarter of a small run, to test whether a value is a Series.

    pyarrow attempts that import once, on its first conversion. pandas stays importable afterwards.
    """
    import pyarrow as pa

    blocker = _PandasBlocker()
    sys.meta_path.insert(0, blocker)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(blocker)
