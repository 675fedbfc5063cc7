"""Which hyperparameters mattered, by Optuna's PED-ANOVA."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

from ray_trackers.pages.extra import is_installed
from ray_trackers.report.model import Importance, Parameter, Trial
from ray_trackers.report.parameters import level_of

_FEWEST = 4
_FEWEST_TRUSTED = 30
#: The trials that count as good. Optuna's tenth is too few of a sweep of under some hundreds.
_BEST_SHARE = 1 / 3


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
    if not is_installed("optuna"):
        return Importance({}, caveat="This needs Optuna.")
    shares = _ask_optuna(judged, parameters)
    if not shares:
        return Importance({}, caveat="No hyperparameter tells the best trials from the rest.")
    caveat = f"Too few trials to trust this: {len(judged)}, where it takes about {_FEWEST_TRUSTED}."
    return Importance(shares, len(judged), caveat if len(judged) < _FEWEST_TRUSTED else "")


def _ask_optuna(trials: list[Trial], parameters: list[Parameter]) -> dict[str, float]:
    import optuna

    # By their places in order, so that no scale has to be guessed.
    places = {p.key: {level: place for place, level in enumerate(p.levels)} for p in parameters}
    spaces = {
        p.key: optuna.distributions.IntDistribution(0, len(p.levels) - 1)
        if p.is_numeric
        else optuna.distributions.CategoricalDistribution(range(len(p.levels)))
        for p in parameters
    }

    def described(trial: Trial) -> Any:
        levels = {p.key: level_of(trial, p) for p in parameters}
        chosen = {key: places[key][level] for key, level in levels.items() if level is not None}
        return optuna.trial.create_trial(
            params=chosen,
            distributions={key: spaces[key] for key in chosen},
            value=trial.rank or last + 1,
        )

    last = max(trial.rank or 0 for trial in trials)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of experimental status, and of few trials.
        study = optuna.create_study()
        study.add_trials(map(described, trials))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator
        # Its name changed within Optuna 4.
        is_new = "target_quantile" in inspect.signature(evaluator).parameters
        quantile = {"target_quantile" if is_new else "baseline_quantile": _share_of_good(trials)}
        raw = optuna.importance.get_param_importances(
            study, evaluator=evaluator(**quantile), normalize=False
        )
    total = sum(raw.values())
    ordered = sorted(spaces, key=lambda key: -raw.get(key, 0))
    return {key: float(raw.get(key, 0) / total) for key in ordered} if total > 1e-12 else {}


def _share_of_good(trials: list[Trial]) -> float:
    """Stop short of a tie for last place, which would make every trial a good one."""
    better = sum(trial.rank != trials[-1].rank for trial in trials)
    return min(_BEST_SHARE, (better - 0.5) / len(trials))
