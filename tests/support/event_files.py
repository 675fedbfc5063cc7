"""Event files, written with TensorBoard's own classes."""

import io
import itertools

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

STARTED = 1_700_000_000
_numbers = itertools.count()


def framed(event):
    RecordWriter(buffer := io.BytesIO()).write(event.SerializeToString())
    return buffer.getvalue()


def scalar(tag, value, step, time=None):
    return summary(Summary.Value(tag=tag, simple_value=value), step, time)


def tensor(tag, value, step, plugin=None):
    """As `tf.summary` writes everything."""
    held = Summary.Value(tag=tag, tensor=make_tensor_proto(value))
    if plugin:
        held.metadata.plugin_data.plugin_name = plugin
    return summary(held, step)


def summary(value, step, time=None):
    time = STARTED + step if time is None else time
    return framed(Event(wall_time=time, step=step, summary=Summary(value=[value])))


def png(colour):
    Image.new("RGB", (4, 2), colour).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def event_file(directory, *events, name=None):
    number = next(_numbers)
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / (name or f"events.out.tfevents.{STARTED}.host.{number:06}")
    first = Event(wall_time=STARTED - 1 + number / 1e6, file_version="brain.Event:2")
    path.write_bytes(b"".join([framed(first), *events]))
    return path


def append(path, *events):
    with path.open("ab") as file:
        file.write(b"".join(events))
