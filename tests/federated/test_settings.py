"""Each key and option has its effect, or says that it has none."""

import warnings

import pytest
from federated.examples import SMALL, example, named, net, pair, parsed

import ctrlab
from ctrlab.federated import ConfigError, federate
from ctrlab.federated.alignment import read_ids

COMPRESSED = {"compress_type": "min_max", "bit_num": 4}


def said(store, *contents, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        federate(parsed(*contents), store, **SMALL | options)
    return [str(warning.message) for warning in caught]


def test_empty_params_mean_all(store):
    def logloss(opt_params, grad_params):
        alone = example("alone", batch_size=1000)
        adam = alone["opts"][1]
        alone["opts"] = [adam | {"params": opt_params, "grads": [adam["grads"][0] | {"params": grad_params}]}]
        with warnings.catch_warnings(action="error"):  # such as "no optimizer updates"
            return federate(parsed(alone), store, **SMALL)["logloss"]

    every = named("wide", "deep", "dense")
    assert logloss([], None) == logloss(every, []) == logloss([], []) == logloss(every, every)


@pytest.mark.parametrize(
    ("role", "key", "change", "place"),
    [
        ("leader", ["model", "train_net", "inputs", 0], COMPRESSED, "inputs[0].compress_type"),
        ("leader", ["model", "train_net", "outputs", 0], COMPRESSED, "outputs[0].compress_type"),
        ("follower", ["model", "train_net", "inputs", 1], COMPRESSED, "inputs[1].compress_type"),
        ("leader", ["model", "train_net", "inputs", 2], {"compress_type": "no_compress", "bit_num": 4}, "inputs[2]"),
        ("leader", ["dataset"], {"features": ["I1", "C1"]}, "dataset.features"),
        ("leader", [], {"ckpt_path": "elsewhere"}, "ckpt_path"),
        ("leader", ["opts", 1], {"type": "SGD", "hyper_parameters": {"learning_rate": 0, "dampening": 1}}, "dampening"),
        ("follower", ["opts", 0, "grads", 0], {"output": {"name": "deep_embedding"}}, "opts[0].grads[0]"),
    ],
)
def test_a_key_without_effect_is_named(store, role, key, change, place):
    contents = {name: example(name, batch_size=1000) | {"dataset": {}} for name in ("leader", "follower")}
    section = contents[role]
    for part in key:
        section = section[part]
    section |= change
    messages = said(store, *contents.values())
    assert messages
    for message in messages:
        assert message.startswith(f"{role}.yaml") and f"{place}: " in message
        assert "has no effect" in message or "does nothing" in message


def test_compression_that_another_setting_overrides_is_named(store):
    leader, follower = pair(batch_size=1000)
    leader["model"]["eval_net"]["inputs"][2] |= COMPRESSED
    assert not said(store, leader, follower)  # it holds for the gradients
    leader["model"]["train_net"]["inputs"][2] |= COMPRESSED | {"bit_num": 2}
    (message,) = said(store, leader, follower)
    assert "eval_net.inputs[2].compress_type: this has no effect" in message


def test_a_scaler_that_the_follower_does_not_use_is_named(store):
    leader, follower = pair(batch_size=1000)
    leader["model"]["train_net"]["outputs"].append({"name": "deep_loss"})
    leader["grad_scalers"].append(leader["grad_scalers"][0] | {"output": {"name": "deep_loss"}})
    (message,) = said(store, leader, follower)
    assert "grad_scalers[1]: this has no effect" in message


def test_what_needs_a_follower_or_a_folder_says_so(store):
    alone = example("alone", batch_size=1000) | {"privacy": {"gradient_noise": {"ratio": 1}}}
    noise, every = said(store, alone, checkpoint_every=1e3)
    assert "gradient_noise: this has no effect" in noise and every == "checkpoint_every has no effect without out"


def test_columns_that_no_net_takes_are_named(store):
    taken = "wide_embedding! deep_embedding!"
    opts = [("Adam", None, {}, {"loss": 1})]
    scalers = [("wide_embedding deep_embedding", "loss", 1)]
    top = net("leader", f"{taken} label", "loss", opts, scalers, taken, "pred_probs", "label", epochs=1)
    (message,) = said(store, top, example("follower", batch_size=300), columns=["C7"])
    assert "giving the leader columns (C7), dim or hidden has no effect" in message


def test_counts_can_be_written_as_floats(store):
    typed = federate(parsed(example("alone", epochs="1e0", batch_size="1e3")), store, **SMALL, seed=1e1)
    assert typed == federate(parsed(example("alone", epochs=1, batch_size=1000)), store, **SMALL, seed=10)
    with pytest.raises(ConfigError, match="batch_size"):
        parsed(example("alone", batch_size="1e-3"))


@pytest.mark.parametrize(("content", "cause"), [(b"\r\n", "is empty"), ("a\nb".encode("utf-16"), "is not UTF-8")])
def test_a_list_of_ids_that_cannot_be_read_is_named(tmp_path, content, cause):
    (tmp_path / "ids.txt").write_bytes(content)
    with pytest.raises(ctrlab.DataError, match=rf"ids\.txt {cause}"):
        read_ids(tmp_path / "ids.txt")


@pytest.mark.parametrize("secret", ["text", b"x" * 33])
def test_a_secret_that_cannot_be_a_key_is_refused(store, secret):
    with pytest.raises(ctrlab.UsageError, match="secret must be bytes"):
        federate(parsed(*pair()), store, secret=secret)
