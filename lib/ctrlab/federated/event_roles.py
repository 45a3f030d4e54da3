"""What a party does about a store's weights, lists and further labels: it uses them, refuses them or says so."""

import warnings
from collections.abc import Sequence

from ctrlab.errors import DataWarning
from ctrlab.federated.config import Config, names
from ctrlab.federated.features import WEIGHT
from ctrlab.logs.layout import few
from ctrlab.store import Store

_WITHOUT_WEIGHTS = "To train without them, prepare the log with no weight, or give store.plain()"


def is_weighted(store: Store) -> bool:
    """By a column, or by downsampling."""
    return getattr(store[:0], "weight", None) is not None


def check_weights_count(configs: Sequence[Config], store: Store) -> None:
    """For the leader, whose loss is its nets' own."""
    if not is_weighted(store):
        return
    for config in configs:
        if config.privacy.label_dp:
            cause = "the rows have weights, which may depend on the labels, and would give them away in the gradients"
            raise config.error(("privacy", "label_dp"), f"{cause}. {_WITHOUT_WEIGHTS}")
    if not any(WEIGHT in names(config.model.train_net.inputs) for config in configs):
        top = next((config for config in configs if "label" in names(config.model.train_net.inputs)), configs[0])
        raise top.error(
            ("model", "train_net", "inputs"),
            f"the rows have weights, which no net takes. Add {{name: {WEIGHT}, source: local}} here, "
            f"and {{name: {WEIGHT}}} to the inputs of each of its grads. {_WITHOUT_WEIGHTS}",
        )


def warn_of_columns_left_out(role: str, store: Store) -> None:
    """For a party whose features are `Columns`."""
    if store.list_names:
        _warn(f"the {role} trains without the lists {few(store.list_names, 8)}, as a party's columns cannot be lists")
    if role == "leader" and len(store.label_names) > 1:
        first, *others = store.label_names
        _warn(f"the parties learn only the first label, {first}, and not {few(others, 8)}")


def warn_of_weights_left_out(store: Store) -> None:
    """For a follower with a store of its own."""
    if is_weighted(store):
        _warn("the weights of the follower's rows have no effect: only the leader's count")


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
