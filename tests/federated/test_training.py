import copy
import json

import pytest
import torch
from federated.examples import SMALL, compress, named, net, pair, parsed, parties
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

import ctrlab
from ctrlab.federated import Columns, ConfigError, ConfigWarning, Net, Party, PeerError, federate, run_together
from ctrlab.federated.frames import decode
from ctrlab.training.metrics import auc
from ctrlab.training.optimizers import FTRL, Adam, Optimizer

WIDE = {"learning_rate": 0.05, "initial_accum": 1e-4}
DEEP = {"learning_rate": 0.01, "eps": 1e-6}
SCALED = {"loss_scale": 1024}


def optimizers(wide, deep):
    return [("FTRL", "wide", WIDE | SCALED, wide), ("Adam", "deep dense", DEEP | SCALED, deep)]


def bottom(role, fields, wide_loss, deep_loss):
    wide, deep, penalty = (f"{role}_{name}" for name in ("wide_embedding", "deep_embedding", "l2_regu"))
    opts = optimizers({wide: wide_loss}, {deep: deep_loss, penalty: 1024})
    return net(role, fields, f"{wide}! {deep}! {penalty}", opts, eval_outputs=f"{wide}! {deep}!")


def two_nets():
    """The shape of upstream's documented pair: two losses, each with its scaler."""
    taken = "id_hldr wt_hldr follower_wide_embedding! follower_deep_embedding!"
    scalers = [("follower_wide_embedding follower_deep_embedding", loss, 1024) for loss in ("wide_loss", "deep_loss")]
    opts = optimizers({"wide_loss": 1024}, {"deep_loss": 1024})
    leader = net(
        "leader", f"{taken} label", "out wide_loss deep_loss", opts, scalers, taken, "logits pred_probs", "label"
    )
    return leader, bottom("follower", "id_hldr0 wt_hldr0", "wide_loss", "deep_loss")


def three_nets():
    taken = "leader_wide_embedding leader_deep_embedding follower_wide_embedding! follower_deep_embedding!"
    opts, scalers = [("Adam", None, DEEP | SCALED, {"loss": 1024})], [(taken.replace("!", ""), "loss", 1024)]
    top = net("leader", f"{taken} label", "out loss", opts, scalers, taken, "logits pred_probs", "label")
    return (
        top,
        bottom("leader", "id_hldr wt_hldr", "loss", "loss"),
        bottom("follower", "id_hldr0 wt_hldr0", "loss", "loss"),
    )


def epochs(store, count=2):
    batches = ctrlab.Batches(store.split("train"), 300)
    for epoch in range(count):
        batches.set_epoch(epoch)
        yield from batches


def snapshots(modules):
    """For each module, a list that gets its weights as each training step finds them."""
    kept = [[] for _ in modules]
    for module, states in zip(modules, kept, strict=True):
        module.register_forward_pre_hook(
            lambda module, _, states=states: (
                states.append(copy.deepcopy(module.state_dict())) if module.training else None
            )
        )
    return kept


@pytest.mark.parametrize("layout", [two_nets, three_nets])
def test_split_training_equals_the_unsplit_model_step_by_step(store, layout):
    leader, follower = parties(store, *layout())
    modules = [one.module for one in (*leader.nets, *follower.nets)]
    unsplit = copy.deepcopy(nn.ModuleList(modules))
    states = snapshots(modules)
    metrics = run_together([leader, follower])

    top, towers = unsplit[0], [module.tower for module in unsplit if module.tower]
    weights = dict(unsplit.named_parameters())
    wide = {name: weight for name, weight in weights.items() if "wide" in name}
    updates = [
        Optimizer(FTRL(**WIDE), wide),
        Optimizer(Adam(**DEEP), {n: w for n, w in weights.items() if n not in wide}),
    ]

    def logits(batch):
        parts = [part for tower in towers for part in tower(*tower.fields(batch))]
        return (torch.cat(parts, 1) @ top.dense_weight + top.dense_bias)[:, 0]

    for step, batch in enumerate(epochs(store)):
        for module, seen in zip(unsplit, states, strict=True):
            torch.testing.assert_close(seen[step], module.state_dict(), atol=2e-5, rtol=1e-4)
        loss = binary_cross_entropy_with_logits(logits(batch), batch.label)
        for tower in towers:
            touched = nn.functional.embedding(tower.fields(batch)[0].unique(), tower.deep_table, sparse=True)
            loss = loss + 8e-5 / 2 * touched.square().sum() / (1 if tower is top.tower else tower.deep_table.numel())
        gradients = dict(zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True))
        for update in updates:
            update.step(gradients)
    (test,) = ctrlab.Batches(store.split("test"), 1000)
    assert step + 1 == metrics["steps"] == 12
    assert metrics["auc"] == pytest.approx(auc(test.label, logits(test).detach()), abs=1e-3)


class Head(nn.Linear):
    def forward(self, hidden, clicked=None):
        logits = super().forward(hidden)
        return cross_entropy(logits, clicked) if self.training else logits.softmax(1)


def own_modules(store, bottom_module=None, privacy=None, head_outputs=None):
    """A follower, a middle net that passes gradients down, and a head on one-hot labels."""
    sgd = {"learning_rate": 0.1, "momentum": 0.5}
    configs = parsed(
        net("follower", "dense", "low!", [("SGD", None, sgd, {"low": "hidden"})]),
        net("leader", "low!", "hidden", [("SGD", None, sgd, {"hidden": "loss"})], [("low", "hidden", "loss")]),
        net(
            *["leader", "hidden clicked", "loss", [("Momentum", None, sgd, {"loss": None})], [("hidden", "loss", 1)]],
            *["hidden", head_outputs or "chances", "clicked"],
        )
        | {"privacy": privacy},
    )
    torch.manual_seed(0)
    modules = [bottom_module or nn.Linear(13, 5), nn.Sequential(nn.Tanh(), nn.Linear(5, 3)), Head(3, 2)]
    low, middle, head = map(Net, configs, modules)
    leader = Party([head, middle], store, lambda batch: {"clicked": one_hot(batch.label.long(), 2).float()}, quiet=True)
    return leader, Party([low], store, Columns(store, "follower"), quiet=True), modules


def test_any_modules_with_a_middle_net_equal_plain_torch(store):
    leader, follower, modules = own_modules(store)
    low, middle, head = unsplit = copy.deepcopy(nn.ModuleList(modules))
    assert run_together([leader, follower])["auc"] > 0.5
    velocities = [torch.zeros_like(weight) for weight in unsplit.parameters()]
    for batch in epochs(store):
        unsplit.zero_grad()
        head(middle(low(batch.dense)), batch.label.long()).backward()
        for weight, velocity in zip(unsplit.parameters(), velocities, strict=True):
            weight.data -= 0.1 * velocity.mul_(0.5).add_(weight.grad)
    torch.testing.assert_close(nn.ModuleList(modules).state_dict(), unsplit.state_dict())


def test_layers_shared_with_an_eval_module_are_in_the_mode_of_each_phase(store):
    class Loss(nn.Module):
        def __init__(self, layers):
            super().__init__()
            self.layers = layers

        def forward(self, dense, label):
            return binary_cross_entropy_with_logits(self.layers(dense), label)

    layers, modes = nn.Sequential(nn.Dropout(), nn.Linear(13, 1)), []
    layers[0].register_forward_hook(lambda layer, *_: modes.append((layer.training, torch.is_grad_enabled())))
    opts = [("SGD", None, {}, {"loss": 1})]
    (config,) = parsed(net("leader", "dense label", "loss", opts, (), "dense", "probability", "label"))
    both = Net(config, Loss(layers), nn.Sequential(layers, nn.Sigmoid()))
    run_together([Party([both], store, Columns(store, "leader"), quiet=True)])
    assert set(modes) == {(True, True), (False, False)}


def test_label_dp_reaches_one_hot_labels(store):
    leader, follower, _ = own_modules(store, privacy={"label_dp": {"eps": 0}})
    assert run_together([leader, follower])["leaks"]["direction"] < 0.6


def test_a_module_that_does_not_fit_its_file_is_reported_before_training(store):
    with pytest.raises(ConfigError, match=r"train_net\.inputs: they do not fit the module"):
        own_modules(store, nn.Bilinear(2, 2, 2))
    leader, follower, modules = own_modules(store, head_outputs="logits chances")
    states = snapshots(modules)
    with pytest.raises(ConfigError, match=r"eval_net\.outputs: there are 2, but the module returns 1"):
        run_together([leader, follower])
    assert not states[2]


def test_a_follower_cannot_take_the_label(store):
    (config,) = parsed(net("follower", "label", "low!"))
    with pytest.raises(ConfigError, match="the follower has no local tensor 'label'"):
        Party([Net(config, nn.Identity())], store, Columns(store, "follower"))


@pytest.mark.parametrize("layout", [two_nets, three_nets])
def test_only_remote_tensors_and_their_gradients_are_on_the_wire(store, layout):
    wire = []
    metrics = run_together(parties(store, *layout()), wire=wire)
    remote = {"follower_wide_embedding", "follower_deep_embedding"}
    facts = {"hello": {"protocol", "role", "settings", "tensors", "gradients", "ids"}, "position": {"rows", "steps"}}
    for header, tensors in map(decode, wire):  # which refuses a frame with any byte unaccounted for
        assert header.facts.keys() == facts.get(header.phase, set())
        assert {name for name, _ in tensors} == (set() if header.phase in (*facts, "end") else remote)
        assert all(
            tensor.shape[1:] == (1,) and bool(of) == (header.phase == "gradients")
            for (_, of), tensor in tensors.items()
        )
    assert {decode(frame)[0].phase for frame in wire} == {*facts, "train_net", "gradients", "eval_net", "end"}
    for private in (b"l2_regu", b"leader_wide", b"label", b"hldr", b".yaml", b"auc"):
        assert private not in b"".join(wire)
    assert metrics["bytes_sent"] == sum(len(frame) for frame in wire if decode(frame)[1])


def test_compression_is_the_senders_choice_and_really_saves_bytes(store):
    def payloads(leader, follower):
        wire = []
        run_together(parties(store, leader, follower), wire=wire)
        return {decode(frame)[0].phase: len(frame) - 4 - int.from_bytes(frame[:4]) for frame in wire}

    def sizes(train, gradients, evaluation):  # of the last batches, which have two numbers a row
        return {"train_net": 16 * train, "gradients": 16 * gradients, "eval_net": 50 * evaluation}.items()

    assert payloads(*pair()).items() >= sizes(32, 32, 32)
    assert payloads(compress(pair()[0], 3), pair()[1]).items() >= sizes(32, 3, 32)
    assert payloads(pair()[0], compress(pair()[1], 1)).items() >= sizes(1, 32, 1)
    assert payloads(pair()[0], compress(compress(pair()[1], 2), 8, phase="eval_net")).items() >= sizes(2, 32, 8)
    with pytest.warns(ConfigWarning, match="sent raw: bit_pack takes only"):
        assert payloads(pair()[0], compress(pair()[1], 8, "bit_pack")).items() >= sizes(32, 32, 32)


def test_an_entrys_own_params_narrow_its_optimizers(store):
    leader, follower = pair()
    follower["opts"][1]["grads"][0]["params"] = named("dense_biases")
    with pytest.warns(ConfigWarning, match="no optimizer updates tower.deep_table"):
        both = parties(store, leader, follower)
    module = both[1].nets[0].module
    before = copy.deepcopy(module.state_dict())
    run_together(both)
    changed = {name for name, weight in module.state_dict().items() if not torch.equal(weight, before[name])}
    assert changed == {f"tower.{name}" for name in ("wide_table", "wide_bias", "dense_biases.0", "dense_biases.1")}


def test_without_is_eval_nothing_is_evaluated(store):
    wire = []
    assert run_together(parties(store, *pair(is_eval=False)), wire=wire)["auc"] is None
    assert not any(b"eval_net" in frame for frame in wire)


def test_checkpoints_go_to_ckpt_path_and_a_longer_run_continues_them(store, tmp_path):
    def run(out, count, **options):
        top, *bottoms = three_nets()
        top["ckpt_path"], top["model"]["train_net"]["name"] = str(tmp_path / f"{out}-top"), "head"
        for content in (top, *bottoms):
            content["hyper_parameters"]["epochs"] = count
        return federate(parsed(top, *bottoms), store, out=tmp_path / out, checkpoint_every=4, **SMALL | options)

    run("twice", 1)
    assert run("twice", 2) == run("twice", 2) == run("once", 2)
    assert json.loads((tmp_path / "twice/metrics.json").read_text()).items() >= run("once", 2).items()
    kept = sorted(path.name for path in tmp_path.glob("once*/**/*.ckpt"))
    assert kept == [f"{name}_step_{step}.ckpt" for name in ("follower", "head", "leader") for step in (12, 8)]
    assert len(list(tmp_path.glob("once-top/head_step_*"))) == 2

    with pytest.raises(ctrlab.UsageError, match="its number of weights is"):
        run("once", 2, dim=5)
    with pytest.raises(ConfigError, match="already past"):
        run("once", 1)
    for path in tmp_path.glob("once/checkpoints/follower_*"):
        path.unlink()
    with pytest.raises(PeerError, match="share no checkpoint"):
        run("once", 2)
    assert len(list(tmp_path.glob("once*/**/*.ckpt"))) == 4
