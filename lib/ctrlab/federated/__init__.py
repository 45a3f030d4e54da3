"""Vertical federated training: two parties hold different columns of the same rows, and the leader holds the labels.

Each net is a torch module with a YAML file in MindSpore Federated's schema. `federate` runs the built-in ones.
"Upstream", in these modules, is MindSpore Federated.

config, places                  one YAML file, and where its keys are
wiring, unused                  how a party's files fit together, and keys that have no effect
features, nets, steps           a batch as named tensors; a module with its optimizers; one step of a party
party, saving                   the training loop, and its checkpoints
terms, alignment                what the parties agree on first: settings, and common rows
frames, compression, transport  what crosses between them, and how
privacy                         what gradients give away, and the defences
builtin, builtin_nets, command  Wide&Deep parties, and `ctrlab federate`
"""

from ctrlab.federated.builtin import federate, leader_columns, wide_deep_pair, wide_deep_party
from ctrlab.federated.config import Config
from ctrlab.federated.errors import ConfigError, ConfigWarning, PeerError
from ctrlab.federated.features import Columns
from ctrlab.federated.nets import Net
from ctrlab.federated.party import Party
from ctrlab.federated.transport import Certificates, Connection, run_apart, run_together

__all__ = [
    "Certificates",
    "Columns",
    "Config",
    "ConfigError",
    "ConfigWarning",
    "Connection",
    "Net",
    "Party",
    "PeerError",
    "federate",
    "leader_columns",
    "run_apart",
    "run_together",
    "wide_deep_pair",
    "wide_deep_party",
]
