import numpy as np
import pytest

from ray_trackers import Audio
from ray_trackers.sinks.shared.encoding import to_file
from tests.support.media_samples import PCM, SIGNAL, sound_of


@pytest.mark.parametrize(
    "samples",
    [
        SIGNAL,
        SIGNAL.tolist(),
        SIGNAL.astype(np.float16),
        SIGNAL[None, None],
        SIGNAL * 3,
        np.array(PCM, np.int16),
        np.array(PCM, ">i2"),
        np.array([0, 2**30 + 1, 2**31 - 1, -(2**30), -(2**31)], np.int32),
    ],
)
def test_every_form_of_a_signal_gives_the_same_wav(store, samples):
    extension, content = to_file(store(Audio(samples, np.int64(8000))))
    assert (extension, sound_of(content)) == ("wav", (8000, PCM))


@pytest.mark.parametrize(
    ("samples", "pcm"),
    [
        (np.array([0, 128, 255], np.uint8), [-32768, 0, 32512]),
        (np.array([-128, 0, 127], np.int8), [-32768, 0, 32512]),
        ([np.nan, 0.5, np.inf], [0, 16384, 0]),
        ([0.0, 0.001], [0, 33]),
    ],
)
def test_samples_are_scaled_by_their_type(store, samples, pcm):
    _, frames = sound_of(to_file(store(Audio(samples, 8000)))[1])
    assert np.ravel(frames).tolist() == pcm


@pytest.mark.parametrize("axis", [0, 1])
def test_channels_may_come_first_or_last(store, axis):
    _, frames = sound_of(to_file(store(Audio(np.stack([SIGNAL, -SIGNAL], axis), 8000)))[1])
    assert frames == [[sample, -sample] for [sample] in PCM]


def test_a_file_is_kept_as_it_is(store, tmp_path):
    (tmp_path / "song.mp3").write_bytes(b"ID3 song")
    assert to_file(store(Audio(str(tmp_path / "song.mp3")))) == ("mp3", b"ID3 song")
