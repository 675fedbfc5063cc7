import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_trackers.pages.labels import short_keys, short_labels


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        ("adam adamw", "adam adamw"),
        ("bert-base-uncased roberta-base-uncased", "bert… roberta…"),
        ("bert-base-uncased roberta-base-uncased t5", "bert-ba…ncased roberta…ncased t5"),
        ("/data/sets/en/train.json /data/sets/de/train.json none", "…en… …de… none"),
    ],
)
def test_a_label_keeps_what_tells_it_from_the_others(texts, labels):
    assert list(short_labels(texts.split(), 14).values()) == labels.split()


def test_a_key_is_cut_to_the_ending_that_only_it_has():
    keys = ["train_loop/rate", "loop/encoder/drop", "loop/decoder/drop", "training/sizes/0", "a/b"]
    labels = ["rate", "encoder/drop", "decoder/drop", "sizes/0", "a/b"]
    assert list(short_keys(keys, 20).values()) == labels


@settings(deadline=None, database=None)
@given(
    st.sets(st.text("ab/-…", max_size=20), max_size=8), st.sampled_from([short_keys, short_labels])
)
def test_no_two_labels_are_the_same(texts, shorten):
    labels = shorten(sorted(texts), 6)
    assert labels.keys() == texts
    assert len(set(labels.values())) == len(texts)
