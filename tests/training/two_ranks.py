"""One of two gloo ranks: `python two_ranks.py RANK RENDEZVOUS_FILE`. Prints what it saw."""

import datetime
import io
import json
import os
import sys

import torch
import torch.distributed as dist
from lightning_fabric import Fabric
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.profiler import profile

from ray_trackers.common.rank import current_rank
from ray_trackers.events.weights import weight_values
from ray_trackers.training import Statistics

SOURCES = ["web", "code"]


def uneven_step(statistics, rank):
    """The ranks see different sources, metrics and counters."""
    if rank == 0:
        loss = torch.tensor([1.0, 2.0, 3.0], dtype=torch.bfloat16, requires_grad=True)
        statistics.record({"loss": loss}, ["web"] * 3, {"tokens": torch.tensor(60)})
    else:
        counters = {"tokens": 30, "padding_tokens": 10}
        statistics.record({"loss": torch.tensor(10.0), "aux": 4}, ["code"], counters)
    return statistics.report(step_seconds=1 + rank, data_seconds=0.5 - rank / 4)


def long_step(statistics, rank):
    """One rank has far more to say than the other, which recorded nothing."""
    if rank == 1:
        statistics.record({f"metric{number}": number for number in range(500)}, ["web"])
    return statistics.report()


def through_checkpoint(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def main(rank, rendezvous):
    statistics = Statistics(SOURCES)  # Made before the process group, as scripts often do.
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{rendezvous}", timeout, world_size=2, rank=rank)
    seen = {"rank": current_rank(), "torch": uneven_step(statistics, rank)}

    statistics.record({"loss": 9}, ["web"])
    states = [through_checkpoint(statistics.as_dict())]
    dist.broadcast_object_list(states, src=0)
    seen["resumed"] = Statistics.from_dict(states[0]).report()

    sharded = distribute_tensor(torch.arange(4.0), init_device_mesh("cpu", (2,)), [Shard(0)])
    if rank == 0:
        model = torch.nn.ParameterDict({"w": torch.nn.Parameter(sharded)})
        seen["shard_max"] = weight_values(model)["layer1-w/max"]

    os.environ["LOCAL_RANK"] = str(rank)  # Tells Fabric that its processes already exist.
    fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    with profile() as profiler:
        seen["fabric"] = uneven_step(Statistics(SOURCES, gather=fabric), rank)
    seen["collectives"] = [e.name for e in profiler.events() if e.name.startswith("gloo:")]
    seen["fabric_method"] = uneven_step(Statistics(SOURCES, gather=fabric.all_gather), rank)
    seen["fabric_long"] = long_step(Statistics(SOURCES, gather=fabric), rank)
    seen["torch_long"] = long_step(Statistics(SOURCES), rank)
    seen["fabric_alone"] = uneven_step(Statistics(SOURCES, gather=alone()), 0)

    dist.barrier()
    dist.destroy_process_group()
    print(json.dumps(seen))


def alone():
    return Fabric(accelerator="cpu", devices=1)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
