import pytest

from ray_trackers.training import scope_keys


@pytest.mark.parametrize(
    ("key", "scoped"),
    [
        ("train_loss", "train/loss"),
        ("eval_loss", "eval/loss"),
        ("train_pretrain_loss", "train/pretrain_loss"),
        ("eval_train_loss", "eval/train_loss"),
        ("train_eval_gap", "train/eval_gap"),
        ("pretrain_loss", "pretrain_loss"),
        ("training_iteration", "training_iteration"),
        ("train/loss", "train/loss"),
        ("train_", "train_"),
        (7, 7),
    ],
)
def test_only_a_leading_scope_is_rewritten(key, scoped):
    values = {key: 1.5}
    assert scope_keys(values) == {scoped: 1.5}
    assert values == {key: 1.5}


def test_the_longest_scope_wins():
    values = {"val_loss": 1, "val_ood_loss": 2, "train_loss": 3}
    scoped = scope_keys(values, ["val", "val_ood"])
    assert scoped == {"val/loss": 1, "val_ood/loss": 2, "train_loss": 3}


def test_a_string_is_one_scope():
    assert scope_keys({"test_loss": 1, "t_max": 2}, "test") == {"test/loss": 1, "t_max": 2}


def test_two_keys_never_become_one():
    with pytest.raises(ValueError, match="'train/loss' and 'train_loss' would both become"):
        scope_keys({"train/loss": 1, "train_loss": 2})
