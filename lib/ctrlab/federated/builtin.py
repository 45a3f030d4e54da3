"""Parties with the built-in nets, from their YAML files and a store. `federate` is the whole of `ctrlab federate`."""

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from ctrlab.errors import DataWarning, UsageError
from ctrlab.federated.builtin_nets import PENALTY, Bottom, Top, _Ports, builtin_net
from ctrlab.federated.config import Config, Role
from ctrlab.federated.features import Columns, single_valued
from ctrlab.federated.nets import Net, refuse_unsupported
from ctrlab.federated.party import Party
from ctrlab.federated.saving import checkpoint_stem, saved_steps
from ctrlab.federated.transport import run_together
from ctrlab.logs.layout import few
from ctrlab.store import Store
from ctrlab.training.options import DIM, HIDDEN, warn_of_no_effect
from ctrlab.training.runs import Run
from ctrlab.training.schema import as_names
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, local_path
from ctrlab.widedeep.model import layer_widths

__all__ = ["federate", "leader_columns", "read_configs", "wide_deep_pair", "wide_deep_party"]
__all__ += ["PENALTY", "Bottom", "Columns", "Top", "_Ports"]  # 0.1.0 had these here, where its pickles look for them

Configs = Iterable[Config | PathLike]


def federate(configs: Configs, store: Store, **options: Any) -> dict[str, Any]:
    """Train built-in parties in this process, and return the leader's metrics. `options` are `wide_deep_pair`'s."""
    return run_together(wide_deep_pair(configs, store, **options))


def wide_deep_pair(
    configs: Configs, store: Store, columns: Sequence[str] | None = None, quiet: bool = False, **options: Any
) -> list[Party]:
    """The leader, on `columns` or else on half, and the follower on the rest if there is a file for it."""
    found = read_configs(configs)
    leaders = [config for config in found if config.role == "leader"]
    followers = [config for config in found if config.role == "follower"]
    if not leaders:
        raise UsageError("no configuration has the role leader: give one, or use --listen or --connect")
    if columns is None:
        saved = _saved_run(leaders[0], store, options.get("out"))
        columns = _default_columns("leader", store, saved, leader_columns(store))
    taken = set(as_names(columns))
    rest = [name for name in single_valued(store) if name not in taken]
    if followers and not rest:
        raise UsageError("the leader has all the columns, so none is left for the follower")
    leader = wide_deep_party(leaders, store, columns, quiet=quiet, **options)
    if not followers:
        return [leader]
    saved = _saved_run(followers[0], store, options.get("out"))
    rest = _default_columns("follower", store, saved, rest)
    return [leader, wide_deep_party(followers, store, rest, quiet=True, **options)]


def wide_deep_party(
    configs: Configs,
    store: Store,
    columns: Sequence[str] | None = None,
    dim: int = DIM,
    hidden: Sequence[int] = HIDDEN,
    seed: int = 0,
    **options: Any,
) -> Party:
    """One role's files with built-in nets, on the named columns or on all. `options` are those of `Party`."""
    found = read_configs(configs)
    first = found[0]
    for config in found:
        if config.role != first.role:
            raise config.error(("role",), f"one party's files must have one role, but see {first.place('role')}")
    seed = whole_number("seed", seed)
    hidden = layer_widths(hidden)
    was_chosen = columns is not None or dim != DIM or hidden != HIDDEN
    saved = _saved_run(first, store, options.get("out"))
    if columns is None:
        columns = _default_columns(first.role, store, saved, single_valued(store))
    features = Columns(store, first.role, columns)
    modules = [builtin_net(config, features.fields, dim, hidden, seed) for config in found]
    if was_chosen and not any(module.tower for module in modules):
        warn_of_no_effect(
            f"giving the {first.role} columns ({few(features.columns)}), dim or hidden",
            "when none of its nets takes id_hldr and wt_hldr",
        )
    nets = [Net(config, module) for config, module in zip(found, modules, strict=True)]
    return Party(nets, store, features, seed=seed, **options)


def read_configs(configs: Configs) -> list[Config]:
    if isinstance(configs, Config | str | os.PathLike):
        configs = [configs]
    found = [config if isinstance(config, Config) else Config.read(config) for config in configs]
    if not found:
        raise UsageError("there is no configuration: give a YAML file for each net")
    for config in found:
        refuse_unsupported(config)
    return found


def leader_columns(store: Store) -> list[str]:
    """The first half of the dense columns and of the sparse ones, rounded up: on Criteo, I1-I7 and C1-C13."""
    dense = store.dense_names[: math.ceil(len(store.dense_names) / 2)]
    sparse = store.sparse_names[: math.ceil(len(store.sparse_names) / 2)]
    return [*dense, *sparse]


def _saved_run(config: Config, store: Store, out: PathLike | None) -> Run | None:
    """The run that a net would continue. Its columns are checked now, so that a fault is named by its own party."""
    if out is None:
        return None
    files = saved_steps(checkpoint_stem(config, local_path(out)))
    if not files:
        return None
    newest = files[max(files)]
    run = Run.read(newest)
    run.check_columns(newest, store)
    return run


def _default_columns(role: Role, store: Store, run: Run | None, usual: list[str]) -> list[str]:
    """The usual ones depend on the store's order, so a run that continues on a rearranged store keeps its own."""
    if run is None or run.schema is None or run.began_on_columns_of(store):
        return usual
    if set(run.schema.names) != set(usual):
        message = f"the {role} continues with the columns that it began with: {few(run.schema.names, 40)}"
        warnings.warn(message, DataWarning, stacklevel=3)
    return run.schema.names
