"""Read users' arrays, tensors and files, without importing the libraries that made them."""

from __future__ import annotations

import io
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ray_trackers.common import limits
from ray_trackers.common.imports import is_a
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.record import MediaKind

Array = NDArray[Any]

#: numpy's codes for booleans, integers and floats.
REAL_KINDS = "biuf"


def is_tensor(value: object) -> bool:
    return is_a(value, "torch", "Tensor")


def is_array(value: object) -> bool:
    """Test for an array of numpy, torch, JAX, pandas or the like."""
    return hasattr(type(value), "__array__") and hasattr(value, "shape")


def as_numpy(value: Any) -> Array:
    """Return an array that may share the caller's memory."""
    if is_tensor(value):
        tensor = value.detach().cpu()
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()  # numpy has no bfloat16 or float8.
        value = tensor.to_dense().resolve_conj().resolve_neg().numpy()
    elif isinstance(value, list | tuple) and any(map(_may_hold_tensor, set(map(type, value)))):
        value = [as_numpy(item) for item in value]
    elif isinstance(value, np.ma.MaskedArray) and value.dtype.kind in REAL_KINDS:
        value = np.where(np.ma.getmaskarray(value), np.nan, value.data)
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.name.startswith("bfloat") else array


def _may_hold_tensor(cls: type) -> bool:
    return not issubclass(cls, int | float | str | np.generic)


def real_array(value: object) -> Array:
    """Return a non-empty array of real numbers, which may share the caller's memory."""
    array = as_numpy(value)
    if array.dtype.kind not in REAL_KINDS:
        found = f"{array.dtype.name} values" if array.ndim else type(value).__name__
        raise ValueError(f"expected real numbers, not {found}")
    if not array.size:
        raise ValueError("the array is empty")
    return array


def check_size(size_bytes: int) -> None:
    """Refuse media that is too large, before any of it is copied."""
    if size_bytes > limits.MAX_MEDIA_BYTES:
        raise ValueError(f"it is larger than {limits.MAX_MEDIA_BYTES >> 30} GiB")


def capture_array(kind: MediaKind, array: Array, meta: dict[str, Any]) -> Captured:
    """Copy an array as it is. Scaling and compression are left to the logging process."""
    check_size(array.nbytes)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        meta = {**meta, "notes": [f"NaN or infinite values in the {kind} cannot be shown"]}
    buffer = io.BytesIO()
    # numpy writes a strided view one element at a time, far slower than it copies one.
    np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
    return Captured(kind, "npy", buffer.getvalue(), meta)


def capture_file(
    kind: MediaKind, path: str | os.PathLike[str], formats: Collection[str], meta: dict[str, Any]
) -> Captured:
    """Read a file now, since it may be gone, or on another node, when it is logged."""
    file = Path(path).expanduser()
    extension = file.suffix[1:].lower()
    if extension not in formats:
        raise ValueError(f"{kind} files must be one of {', '.join(formats)}, not {file.name!r}")
    try:
        check_size(file.stat().st_size)
        content = file.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from error
    if not content:
        raise ValueError(f"{file} is empty")
    return Captured(kind, extension, content, meta)


def captioned(caption: object) -> dict[str, Any]:
    """Start a value's `meta`."""
    return {} if caption is None else {"caption": encodable(str(caption))}


def encodable(text: str) -> str:
    """Spell out lone surrogates, which tokenizers can emit and UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def positive_number(value: Any, name: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not 0 < number < np.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}")
    return number
