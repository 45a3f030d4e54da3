import warnings

import pytest
from federated.examples import PARTIES, SMALL, example, named, pair, parsed

from ctrlab import cli
from ctrlab.federated import Config, ConfigError, ConfigWarning, federate

LEADER = (PARTIES / "leader.yaml").read_text()


def edited(tmp_path, name, old, new):
    """The example's path after its first `old` became `new`, and that line's number."""
    text = (PARTIES / f"{name}.yaml").read_text()
    assert old in text
    (path := tmp_path / f"{name}.yaml").write_text(text.replace(old, new, 1))
    return path, text[: text.index(old)].count("\n") + 1


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("leader", "role: leader", "role: boss", "role: it should be 'leader' or 'follower', not 'boss'"),
        ("leader", "grad_scalers:", "grad_scaler:", "did you mean 'grad_scalers'"),
        (
            "leader",
            "id_hldr, source",
            "id_hldr, sauce",
            "inputs[0].sauce: there is no such key here; did you mean 'source'",
        ),
        ("leader", "embedding, source: remote}", "embedding, bit_num: 9}", "inputs[2].bit_num: it should be less than"),
        ("leader", "embedding, source: remote}", "embedding, compress_type: zip}", "not 'zip'"),
        (
            "leader",
            "learning_rate: 0.001",
            "lr: 0.001",
            "opts[1].hyper_parameters.lr: there is no such key here; it takes",
        ),
        ("leader", "learning_rate: 0.001", "beta1: 1.5", "beta1: it should be less than 1, not 1.5"),
        ("leader", "learning_rate: 0.001", "learning_rate: .nan", "finite"),
        ("leader", "batch_size: 256", "batch_size: 0", "hyper_parameters.batch_size"),
        ("leader", "batch_size: 256", "batch_size: 256, epochs: 3", "epochs: it is also set on line"),
        ("leader", "sens: 256", "sens: [1]", "a number or the name of an output"),
        ("leader", "output: {name: loss}", "output: {name: cost}", "train_net has no output 'cost'; there are loss"),
        ("leader", "  - inputs: [{name: wide_e", "  - inputs: [{name: wider_e", "has no input 'wider_embedding'"),
        ("leader", "[{name: id_hldr}, {name: wt_hldr}, ", "[", "must be train_net's inputs, in order"),
        ("leader", "{name: wt_hldr, source", "{name: id_hldr, source", "'id_hldr' is listed twice"),
        ("leader", "name: leader", "name: ../leader", "train_net.name"),
        ("leader", "    gt: label", "\tgt: label", "not valid YAML"),
        ("leader", "gt: label", "gt: lable", "gt: the leader's data has no 'lable'"),
        ("leader", "{name: pred_probs,", "{name: odds,", "built-in net has no output 'odds'"),
        ("leader", "type: Adam", "type: Lion", "does not run the optimizer 'Lion'"),
        ("leader", "# privacy:", "ckpt_path: s3://bucket/run", "ckpt_path: s3://bucket/run is a URL"),
        ("leader", "# privacy:", "privacy: {label_dp: {eps: -1}}", "privacy.label_dp.eps"),
        ("leader", "# privacy:", "privacy: {labeldp: {eps: 1}}", "did you mean 'label_dp'"),
        ("leader", "# privacy:", "privacy: {TEE: {tee_layer: top}}", "asks for TEE"),
        ("leader", "# privacy:", "privacy: {embedding_dp: {eps: 5}}", "does not run embedding_dp"),
        ("follower", "batch_size: 256", "batch_size: 128", "must agree on batch_size: it is 256 in"),
        ("follower", "is_eval: true", "is_eval: false", "must agree on is_eval"),
        (
            "follower",
            "        sens: loss",
            "        sens: lost",
            "none of the leader's grad_scalers has the output 'lost'",
        ),
        ("follower", "opts:", "privacy: {label_dp: {}}\nopts:", "only the leader has"),
        ("follower", "  # Add `compress", "  - {name: l2_regu, destination: remote}\n#", "no remote input 'l2_regu'"),
    ],
)
def test_a_fault_is_reported_with_its_line_before_training(store, tmp_path, capsys, name, old, new, said):
    path, line = edited(tmp_path, name, old, new)
    other = PARTIES / ("follower.yaml" if name == "leader" else "leader.yaml")
    assert cli.main(["federate", str(path), str(other), "--data", str(store.path), "--out", str(tmp_path / "out")]) == 1
    message = capsys.readouterr().err
    assert f"{path}, line {line}" in message and said in message and message.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "content",
    [b"", b"- a list", b"0\t1\t2\n", b"\xff\x00\xfe", b"a: &a [*a]", b"[" * 1200, b"#" * 10**6, b"a: 2024-13-45"],
    ids=lambda content: content[:12],
)
def test_what_is_no_configuration_is_named(tmp_path, content):
    (tmp_path / "odd.yaml").write_bytes(content)
    with pytest.raises(ConfigError, match=r"odd\.yaml"):
        Config.read(tmp_path / "odd.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_and_type_it_is_the_same(tmp_path, encoding):
    typed = LEADER.replace("0.001", "1e-3").replace("sens: 256", "sens: 2.56e2").replace("true", "True")
    typed = typed.replace("batch_size: 256", "batch_size: 256e0")
    (tmp_path / "leader.yaml").write_text(typed, encoding, newline="\r\n")
    assert Config.read(tmp_path / "leader.yaml").model_dump() == Config.read(PARTIES / "leader.yaml").model_dump()


def test_a_no_break_space_is_named(tmp_path):
    (tmp_path / "leader.yaml").write_text(LEADER.replace("role: ", "role:\N{NO-BREAK SPACE}"), "utf-8")
    with pytest.raises(ConfigError, match="no-break spaces"):
        Config.read(tmp_path / "leader.yaml")


def test_a_bare_label_dp_is_switched_on():
    assert Config.parse(example("leader") | {"privacy": {"label_dp": None}}).privacy.label_dp.eps == 1
    assert Config.parse(example("leader") | {"privacy": None}).privacy.label_dp is None


def test_a_tensor_that_the_follower_keeps_local_is_not_sent(store):
    leader, follower = pair()
    follower["model"]["train_net"]["outputs"][0]["destination"] = "local"
    follower["opts"].pop(0)
    with (
        pytest.warns(ConfigWarning),
        pytest.raises(ConfigError, match=r"inputs\[2\]: the follower has no remote output"),
    ):
        federate(parsed(leader, follower), store)


@pytest.mark.parametrize(("names", "said"), [(["leader"], "needs the other party"), (["follower"], "role leader")])
def test_half_a_pair_is_refused(store, names, said):
    with pytest.raises(ValueError, match=said):
        federate([PARTIES / f"{name}.yaml" for name in names], store)


def test_two_files_of_a_party_cannot_make_the_same_tensor(store):
    with pytest.raises(ConfigError, match="already has a tensor named 'wide_embedding'"):
        federate(parsed(*pair(), example("follower")), store)


def test_patterns_that_miss_or_overlap_only_warn(store):
    leader, follower = pair()
    leader["opts"][0]["params"] = named("Wide", "dense_bias")
    leader["dataset"] = {"name": "anything", "features": ["not_a_column"], "labels": ["ctr"]}
    with pytest.warns(ConfigWarning) as caught:
        assert federate(parsed(leader, follower), store, **SMALL)["auc"]
    missed, doubled, idle = (str(warning.message) for warning in caught)
    assert "opts[0].params[0]: no parameter's name contains 'Wide'" in missed
    assert "also updates dense_bias" in doubled and "no optimizer updates tower.wide_table" in idle


def test_the_examples_give_no_warning(store):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConfigWarning)
        assert federate(parsed(*pair()), store, **SMALL)["leak_auc"] == 1
        assert federate([PARTIES / "alone.yaml"], store, **SMALL)["bytes_sent"] == 0
