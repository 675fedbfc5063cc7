"""Ways for every rank to get every rank's message, which need not be of the same shape."""

from __future__ import annotations

import functools
import inspect
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

Message = dict[str, Any]
Gather = Callable[[Message], Sequence[Message]]

# Room for about 250 pairs of metric and source. A longer message costs a second collective.
_FABRIC_BUFFER_BYTES = 16_384
_LENGTH_BYTES = 8


class Fabric(Protocol):
    """What is used of a Lightning Fabric."""

    @property
    def global_rank(self) -> int: ...

    def all_gather(self, data: Any) -> Any: ...


def choose_gather(gather: Gather | Fabric | None) -> Gather:
    if gather is None:
        return _over_process_group
    # `fabric.all_gather` looks like a gather function, but hangs when the ranks' keys differ.
    is_method = inspect.ismethod(gather) and gather.__name__ == "all_gather"
    owner: Any = getattr(gather, "__self__", None) if is_method else gather
    if hasattr(owner, "all_gather") and hasattr(owner, "global_rank"):
        return functools.partial(_over_fabric, owner)
    if callable(gather):
        return gather
    raise TypeError(f"gather must be a function or a Lightning Fabric, not {type(gather).__name__}")


def _over_process_group(message: Message) -> list[Message]:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return [message]
    messages: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(messages, message)
    return messages


def _over_fabric(fabric: Fabric, message: Message) -> list[Message]:
    """Fabric gathers only tensors of one shape, so messages travel as padded bytes."""
    import torch

    body = json.dumps(message, separators=(",", ":")).encode()
    packet = len(body).to_bytes(_LENGTH_BYTES, "big") + body
    size = _FABRIC_BUFFER_BYTES
    while True:
        ours = torch.frombuffer(bytearray(packet[:size].ljust(size, b"\0")), dtype=torch.uint8)
        rows = [row.tobytes() for row in fabric.all_gather(ours).reshape(-1, size).cpu().numpy()]
        ends = [_LENGTH_BYTES + int.from_bytes(row[:_LENGTH_BYTES], "big") for row in rows]
        if max(ends) <= size:
            return [json.loads(row[_LENGTH_BYTES:end]) for row, end in zip(rows, ends, strict=True)]
        size = max(ends)  # Every rank saw the same lengths, so all of them go round again.
