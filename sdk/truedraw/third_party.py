"""torch tensors and pandas objects as arguments. They are recognised by their attributes: neither is imported."""

from collections.abc import Sequence
from typing import Any

from truedraw.errors import ArgumentError


def is_tensor(value: object) -> bool:
    return hasattr(type(value), "detach") and hasattr(type(value), "is_floating_point")


def is_pandas_object(value: object) -> bool:
    """Return whether `value` is a Series or a DataFrame."""
    return hasattr(type(value), "iloc")


def is_pandas_missing(value: object) -> bool:
    """Return whether `value` is `pd.NA` or `pd.NaT`."""
    return type(value).__name__ in ("NAType", "NaTType")


def convert_tensor(tensor: Any, name: str) -> Any:
    """Return the values of `tensor` as a numpy array, whatever its device, float type and `requires_grad`."""
    try:
        # numpy has no bfloat16, and some devices have no float64, so convert after the transfer.
        tensor = tensor.detach().cpu()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(
            f"{name} is a tensor that can't be converted ({type(error).__name__}); pass a dense tensor that holds "
            "data, such as tensor.to_dense(), or a numpy array"
        ) from error


def align_labels(values: Any, keys: Sequence[str | int], key_source: object, name: str, axis: int = -1) -> Any:
    """Reorder a Series or DataFrame whose labels are `keys` in another order.

    Args:
        values: A Series or DataFrame.
        keys: The validated candidates or request ids.
        key_source: The caller's object from which `keys` were read.
        name: The parameter's name, for errors.
        axis: The axis of `values` that corresponds to `keys`.

    Returns:
        `values` in the order of `keys`. It is returned unchanged if its labels are unrelated to `keys`.

    Raises:
        ArgumentError: It is ambiguous whether `values` are matched to `keys` by label or by position.
    """
    labels = values.axes[axis]
    # Two columns of one DataFrame correspond row by row, whatever its index holds.
    if len(labels) != len(keys) or (is_pandas_object(key_source) and labels.equals(getattr(key_source, "index", None))):
        return values
    label_texts = list(map(str, labels.tolist()))
    key_texts = list(map(str, keys))
    if label_texts == key_texts:
        return values
    label_indices = {label: index for index, label in enumerate(label_texts)}
    indices = [label_indices.get(key) for key in key_texts]
    may_be_row_numbers = labels.name is None and labels.dtype.kind in "iu"
    if None not in indices:
        if not (may_be_row_numbers and labels.min() == 0 and labels.max() == len(labels) - 1):
            return values.take(indices, axis=axis % values.ndim)
        problem = "the ids in another order, and also row numbers"
    elif may_be_row_numbers or all(index in (None, position) for position, index in enumerate(indices)):
        return values
    else:
        problem = "some of the ids, in another order"
    raise ArgumentError(
        f"the labels of {name} are {problem}; pass .loc[ids].to_numpy() to match by label, "
        "or .to_numpy() to match by position"
    )
