"""Separates exceptions that a signal handler raised from those of the code that it interrupted.

A request timeout is often a SIGALRM handler that raises. Its exception can surface inside a sink, and can have the same
type as a sink's own error, so only the traceback identifies it.
"""

import inspect
import signal
import traceback
from types import FrameType


def reraise_signal_error(error: BaseException) -> None:
    """Raise `error`, or the exception that it wraps, if a signal handler raised it. Otherwise do nothing."""
    frames = _list_frames(error)
    if any(map(_is_handler_frame, frames[1:])):
        raise error
    cause = error.__context__
    # A cause that was caught in none of `frames` is an older exception, which the SDK's caller is handling.
    if cause is not None and cause.__traceback__ is not None and cause.__traceback__.tb_frame in frames:
        reraise_signal_error(cause)


def _list_frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _is_handler_frame(frame: FrameType) -> bool:
    # A handler receives the interrupted frame as an argument. This identifies any callable, even if it is no longer
    # installed.
    names, varargs_name, _, values = inspect.getargvalues(frame)
    arguments = [values.get(name) for name in names]
    if varargs_name is not None and isinstance(varargs := values.get(varargs_name), tuple):
        arguments += varargs
    if frame.f_back is not None and any(argument is frame.f_back for argument in arguments):
        return True
    # A handler that deleted its unused arguments is identified by its code.
    if all(name in values for name in names):
        return False
    return any(getattr(signal.getsignal(number), "__code__", None) is frame.f_code for number in signal.valid_signals())
