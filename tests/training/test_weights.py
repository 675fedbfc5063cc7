import math

import pytest

from ray_trackers import Histogram, Tracker
from ray_trackers.events.records import Loss, Result
from ray_trackers.events.weights import weight_values
from ray_trackers.sinks import JsonlSink
from tests.support.journals import records

SUMMARY = ("max", "min", "mean", "std")


@pytest.fixture
def torch():
    import torch

    return torch


def model_of(torch, **tensors):
    model = torch.nn.Module()
    for name, tensor in tensors.items():
        model.register_parameter(name, torch.nn.Parameter(tensor, tensor.is_floating_point()))
    return model


def summary(values, prefix):
    return [values[f"{prefix}/{name}"] for name in SUMMARY]


@pytest.mark.torch
def test_each_parameter_is_described_under_its_number(torch):
    model = model_of(torch, w=torch.tensor([[1.0, 2.0, 6.0]]), gain=torch.tensor([0.5]))
    model.w.sum().backward()
    values = weight_values(model)

    histograms = {key for key, value in values.items() if isinstance(value, Histogram)}
    assert histograms == {"layer1-w/param", "layer1-w/grad", "layer2-gain/param"}
    assert {key: values[key] for key in values.keys() - histograms} == {
        "layer1-w/max": 6,
        "layer1-w/min": 1,
        "layer1-w/mean": 3,
        "layer1-w/std": pytest.approx(math.sqrt(7)),
        "layer2-gain/value": 0.5,
    }


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float64", "int8"])
def test_the_summary_is_precise_whatever_the_type(torch, dtype):
    model = model_of(torch, w=torch.tensor([1, 2, 4]).to(getattr(torch, dtype)))
    expected = [4, 1, 7 / 3, math.sqrt(7 / 3)]
    assert summary(weight_values(model), "layer1-w") == pytest.approx(expected, rel=1e-6)


@pytest.mark.torch
def test_a_sparse_tensors_zeros_count(torch):
    model = model_of(torch, w=torch.tensor([0.0, 0.0, 0.0, 8.0]).to_sparse())
    assert summary(weight_values(model), "layer1-w") == [8, 0, 2, 4]


@pytest.mark.torch
def test_complex_weights_are_described_by_magnitude(torch):
    assert weight_values(model_of(torch, w=torch.tensor(3 + 4j)))["layer1-w/value"] == 5


@pytest.mark.torch
def test_a_parameter_without_numbers_keeps_its_place_and_loses_only_itself(torch, caplog):
    model = model_of(torch, empty=torch.empty(0, 3), meta=torch.ones(2, device="meta"))
    model.lazy = torch.nn.UninitializedParameter()
    model.last = torch.nn.Parameter(torch.tensor(2.0))

    assert set(weight_values(model)) == {"layer4-last/value", "layer4-last/param"}
    (warning,) = caplog.messages
    assert "left out 2 unreadable parameter(s). The first is 'meta'" in warning


@pytest.mark.torch
def test_a_tracker_takes_every_histogram_of_an_awkward_model(torch, tmp_path):
    model = model_of(
        torch,
        brain=torch.tensor([1, 2], dtype=torch.bfloat16),
        eighth=torch.tensor([1, 2]).to(torch.float8_e4m3fn),
        flags=torch.tensor([True, False]),
        counts=torch.tensor([1, 2**40]),
        diverged=torch.tensor([1, math.nan, math.inf]),
    )
    model.table = torch.nn.Embedding(4, 2, sparse=True)
    (model.table(torch.tensor([1])).sum() + model.brain.sum()).backward()

    with Tracker(tmp_path, sinks=[JsonlSink()]) as run:
        run.log_weights(model, step=3)

    (result,) = records(tmp_path, Result)
    names = ["brain", "eighth", "flags", "counts", "diverged", "table.weight"]
    assert set(result.media) == {
        *(f"layer{number}-{name}/param" for number, name in enumerate(names, start=1)),
        "layer1-brain/grad",
        "layer6-table.weight/grad",
    }
    assert {(media.kind, media.optional) for media in result.media.values()} == {
        ("histogram", True)
    }
    assert result.values["layer3-flags/mean"] == 0.5
    assert records(tmp_path, Loss) == []
    assert model.table.weight.grad.is_sparse


def test_something_that_is_no_model_is_refused():
    with pytest.raises(TypeError, match=r"named_parameters\(\).*not dict"):
        weight_values({"w": [1.0]})
