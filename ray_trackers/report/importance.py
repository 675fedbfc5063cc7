"""Which hyperparameters mattered, by the random forest that Optuna fits to the trials."""

from __future__ import annotations

import warnings

from ray_trackers.report.model import Importance, Parameter, Trial
from ray_trackers.report.parameters import level_of

_FEWEST = 4
_FEWEST_TRUSTED = 30


def importance_of(trials: list[Trial], parameters: list[Parameter]) -> Importance:
    """`trials` are ranked already."""
    # A NaN tells against its config. What a trial had reached when it failed tells little.
    judged = [trial for trial in trials if trial.value is not None and trial.status != "failed"]
    parameters = [parameter for parameter in parameters if not parameter.is_label]
    if not parameters:
        return Importance({}, caveat="No hyperparameter varies.")
    if len(judged) < _FEWEST:
        return Importance({}, caveat=f"Too few trials to tell: it takes about {_FEWEST_TRUSTED}.")
    if len({trial.rank for trial in judged}) < 2:
        return Importance({}, caveat="All trials have the same value.")
    try:
        shares = _ask_optuna(judged, parameters)
    except ImportError:
        return Importance({}, caveat="This needs Optuna and scikit-learn.")
    if not shares:
        return Importance({}, caveat="No hyperparameter tells the best trials from the rest.")
    caveat = f"Too few trials to trust this: {len(judged)}, where it takes about {_FEWEST_TRUSTED}."
    return Importance(shares, len(judged), caveat if len(judged) < _FEWEST_TRUSTED else "")


def _ask_optuna(trials: list[Trial], parameters: list[Parameter]) -> dict[str, float]:
    import optuna

    # Settings go by their places in order and values by their ranks. So no scale has to be
    # guessed, and one trial that diverged does not outweigh all the others.
    places = {p.key: {level: n for n, level in enumerate([None, *p.levels])} for p in parameters}
    spaces = {
        p.key: optuna.distributions.IntDistribution(0, len(p.levels))
        if p.is_numeric
        else optuna.distributions.CategoricalDistribution(range(len(p.levels) + 1))
        for p in parameters
    }
    last = max(trial.rank or 0 for trial in trials)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study()
    for trial in trials:
        chosen = {p.key: places[p.key][level_of(trial, p)] for p in parameters}
        value = trial.rank or last + 1
        study.add_trial(optuna.trial.create_trial(params=chosen, distributions=spaces, value=value))
    # Optuna's default, PED-ANOVA, misjudges a grid's key against one that is sampled.
    evaluator = optuna.importance.MeanDecreaseImpurityImportanceEvaluator(seed=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `normalize` is called experimental.
        raw = optuna.importance.get_param_importances(study, evaluator=evaluator, normalize=False)
    # Optuna's own normalising would give equal shares to keys that explain nothing.
    total = sum(raw.values())
    return {key: float(share / total) for key, share in raw.items()} if total > 0 else {}
