"""MindSpore Federated's own files, unchanged, and real clicks."""

import pytest
from federated.examples import PARTIES, SMALL

import ctrlab
from ctrlab import widedeep
from ctrlab.federated import Config, ConfigError, ConfigWarning, federate


@pytest.fixture(scope="module")
def upstream(samples):
    return lambda *patterns: [path for p in patterns for path in sorted(samples.glob(f"federated-yaml/{p}.yaml"))]


@pytest.fixture(scope="module")
def kaggle(samples, tmp_path_factory):
    log, folder = samples / "clicklogs/kaggle_33k.tsv", tmp_path_factory.mktemp("kaggle")
    return ctrlab.prepare(log, folder, min_count=2, split="8:1:1", split_by="row", quiet=True)


def test_all_files_parse(upstream):
    assert [Config.read(path).hyper_parameters.epochs for path in upstream("*/*")] == [20] * 17


@pytest.mark.parametrize(("folder", "feature"), [("criteo_tee", "TEE"), ("pangu", "CustomizedAdam")])
def test_what_is_not_run_is_refused_by_name(upstream, store, folder, feature):
    for path in upstream(f"{folder}/*"):
        with pytest.raises(ConfigError, match=feature):
            federate([path], store)


def test_files_of_two_examples_do_not_fit(upstream, store):
    with pytest.raises(ConfigError, match=r"leader\.yaml, line 10.*no remote output 'wide_embedding'"):
        federate(upstream("documented/leader", "criteo_three_net/follower_bottom"), store)


@pytest.mark.slow
def test_the_label_dp_leader_and_the_three_nets_train(upstream, store):
    two = federate(upstream("criteo_two_net/leader_label_dp", "criteo_two_net/follower"), store, **SMALL)
    with pytest.warns(ConfigWarning) as caught:
        three = federate(upstream("criteo_three_net/*"), store, **SMALL)
    assert "contains 'deep'" in str(caught[0].message)
    for metrics in (two, three):
        assert metrics["leaks"]["direction"] == pytest.approx(0.731, abs=0.06)
        assert metrics["validation"][-1]["logloss"] < metrics["validation"][0]["logloss"]
    assert three["bytes_sent"] < two["bytes_sent"] / 4  # at 6 bits


@pytest.mark.slow
def test_the_documented_pair_learns_and_leaks_every_label(upstream, kaggle):
    metrics = federate(upstream("documented/leader", "criteo_two_net/follower"), kaggle, quiet=True)
    assert metrics["auc"] > 0.7 and metrics["leak_auc"] > 0.99 and metrics["steps"] == 40


@pytest.mark.slow
def test_the_example_pair_matches_the_unsplit_model(kaggle, tmp_path):
    split = federate([PARTIES / "leader.yaml", PARTIES / "follower.yaml"], kaggle, quiet=True)
    assert split["auc"] > widedeep.train(kaggle, tmp_path, quiet=True)["auc"] - 0.01
