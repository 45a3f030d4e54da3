"""The sentences of start.ipynb."""

import math
from collections.abc import Iterable, Sequence

from ctrlab.lab import measure
from ctrlab.lab.wording import leaks_left_out, without_alerts
from ctrlab.store import Store

_LEAST_STEPS = 10  # for a verdict on the later half of them


def guessing_loss(click_rate: float) -> float:
    """The log loss of giving every row the average rate."""
    return -sum(share * math.log(share) for share in (click_rate, 1 - click_rate) if share > 0)


def describe_alerts(store: Store, messages: Iterable[str], leaks: Sequence[str]) -> str:
    lines = [f"- {message}" for message in messages] or [without_alerts(len(store))]
    return "\n".join([*lines, leaks_left_out(leaks)]).strip()


def describe_training(store: Store, losses: Sequence[float], is_synthetic: bool) -> str:
    if not store.labelled:
        return (
            "This log has no label, so there is nothing to train on. Its batches are ready for a model to score.\n"
            'If one of its columns is the label, name it in the parameters: layout = {"label": "clicked"}.'
        )
    click_rate = store.manifest["clicks"] / len(store)
    guess = guessing_loss(click_rate)
    lines = [
        f"Steps taken on {'synthetic rows' if is_synthetic else 'your log'}: {len(losses):,}.",
        f"The loss was {losses[0]:.3f} at the first step.",
        f"Always guessing the click rate, {click_rate:.1%}, gives {guess:.3f}.",
    ]
    if len(losses) < _LEAST_STEPS:
        return "\n".join([*lines, "These are too few steps to tell whether the model learns."])
    later = measure.mean_of(losses[len(losses) // 2 :])
    if later.high < guess:
        verdict = "The model has learnt something."
    elif later.low > guess:
        verdict = "The model is still worse than that guess."
    else:
        verdict = "That cannot be told from the guess."
    lines.append(f"Over the later half of the steps, the mean loss and its 95% interval were {later:.3f}.")
    return "\n".join([*lines, verdict])
