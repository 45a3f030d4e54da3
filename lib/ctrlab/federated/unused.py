"""Warnings for the keys of a valid YAML file that have no effect on the run in hand.

`config` warns of those that one file can show, and `nets` of those that depend on the module.
"""

from collections.abc import Collection

from ctrlab.federated.compression import Compression
from ctrlab.federated.config import CKPT_PATH, PHASES, Config, Key, Port, names
from ctrlab.federated.wiring import Wiring


def warn_of_keys(config: Config, wiring: Wiring, columns: Collection[str], saves: bool) -> None:
    """Call this once the leader knows which gradients the follower uses. `columns` are the store's."""
    for phase in PHASES:
        for key, input_port in config.inputs(phase):
            _check_compression(config, wiring, key, input_port, sender="leader")
        for key, output_port in config.outputs(phase):
            _check_compression(config, wiring, key, output_port, sender="follower")
    used = {*wiring.gradients, *wiring.local_gradients}
    for number, scaler in enumerate(config.grad_scalers):
        if not any((name, scaler.output.name) in used for name in names(scaler.inputs)):
            config.warn(("grad_scalers", number), "this has no effect, as no net's sens asks for these gradients")
    if config.privacy.gradient_noise and not wiring.gradients:
        config.warn(("privacy", "gradient_noise"), "this has no effect, as no gradient goes to a follower")
    if any(name in columns for name in config.dataset.features):
        config.warn(("dataset", "features"), "this only describes, and has no effect: choose columns with --columns")
    if not saves and config.ckpt_path != CKPT_PATH:
        config.warn(("ckpt_path",), "this has no effect without out, as nothing is written")


def _check_compression(config: Config, wiring: Wiring, key: Key, port: Port, sender: str) -> None:
    """`sender` is the role that compresses by the ports on this side of a net."""
    if port.compress_type is None or port.compress_type == "no_compress":
        return
    if config.role == sender and Compression(port.compress_type, port.bit_num) in wiring.compressions_of(port.name):
        return
    config.warn(
        (*key, "compress_type"),
        "this has no effect. Only what is sent is compressed: the follower's remote outputs, and the gradients for the "
        "remote inputs of the leader's train_net",
    )
