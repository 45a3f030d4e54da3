"""Parties in processes of their own, on loopback."""

import json
import random
import signal
import socket
import time
from contextlib import closing

import pytest
from federated.examples import SMALL, compress, pair, parsed, written
from loopback import free_port
from widedeep.processes import Command

import ctrlab
from ctrlab.federated import Certificates, Connection, federate, run_together, wide_deep_party
from ctrlab.federated.alignment import read_ids
from ctrlab.federated.frames import decode

pytestmark = pytest.mark.slow
OTHER = {"leader": "follower", "follower": "leader"}


@pytest.fixture(scope="module")
def stores(own_store):
    return {role: own_store(role) for role in OTHER}


@pytest.fixture
def start(stores, keys, tmp_path):
    """Starts one party. Those of a test meet on `start.port`."""

    def start(role, *options, content=None, store=None, identity=None, out="out", killed_at=None):
        content = content or compress(dict(zip(OTHER, pair(epochs=2), strict=True))[role], 6)
        argv = ["federate", written(tmp_path, content), "--data", (store or stores[role]).path]
        argv += ["--out", tmp_path / out / role, "--dim", 4, "--hidden", 8, "--checkpoint-every", 3]
        argv += [
            "--listen" if role == "leader" else "--connect",
            start.port,
            "--peer-cert",
            keys / f"{OTHER[role]}.pem",
        ]
        argv += ["--cert", keys / f"{identity or role}.pem", "--key", keys / f"{identity or role}.key"]
        return Command(*argv, *options, log=tmp_path / f"{role}.log", killed_at=killed_at)

    start.port = free_port()
    return start


def both_fail(commands, said):
    for command in commands:
        status, message = command.wait(30)
        assert status == 1 and said in message and "Traceback" not in message, message


def metrics(folder):
    return json.loads((folder / "leader/metrics.json").read_text())


def test_two_processes_with_their_own_columns_equal_one(start, store, tmp_path):
    (status, said), follower = (command.wait() for command in [start("leader"), start("follower")])
    assert status == follower[0] == 0 and f"listening on 127.0.0.1:{start.port}" in said, said
    together = federate(parsed(*(compress(content, 6) for content in pair(epochs=2))), store, **SMALL)
    for name in ("auc", "logloss", "leak_auc", "bytes_sent"):
        assert metrics(tmp_path / "out")[name] == pytest.approx(together[name], rel=2e-3)
    told = json.loads((tmp_path / "out/follower/follower_metrics.json").read_text())
    assert told["auc"] is None and told["bytes_sent"] == metrics(tmp_path / "out")["bytes_sent"]


def test_both_continue_from_a_shared_step_after_either_is_killed(start, tmp_path):
    leader = pair(epochs=2)[0] | {"privacy": {"label_dp": {"eps": 2}, "gradient_noise": {"ratio": 0.1}}}

    def run(out, **killed_at):
        commands = [start("leader", content=leader, out=out, killed_at=killed_at.get("leader"))]
        commands.append(start("follower", out=out, killed_at=killed_at.get("follower")))
        return [command.wait() for command in commands]

    # Each dies in a step whose checkpoint the other goes on to save: the 6th, and then the 9th.
    (status, said), (killed, _) = run("out", follower=11)
    assert (status, killed) == (1, -signal.SIGKILL) and "closed the connection" in said
    assert (tmp_path / "out/leader/checkpoints/leader_step_6.ckpt").exists()
    (killed, _), (status, said) = run("out", leader=11)
    assert (status, killed) == (1, -signal.SIGKILL) and "continuing from step 3" in said
    assert all(status == 0 and "continuing from step 7" in said for status, said in run("out"))

    (secret := tmp_path / "whole/leader/checkpoints/leader.secret").parent.mkdir(parents=True)
    secret.write_bytes((tmp_path / "out/leader/checkpoints/leader.secret").read_bytes())
    run("whole")
    assert metrics(tmp_path / "out") == metrics(tmp_path / "whole")


@pytest.mark.parametrize("wrong", OTHER)
def test_a_wrong_certificate_ends_both(start, wrong):
    both_fail([start(role, identity="stranger" if role == wrong else None) for role in OTHER], "certificate")


def test_files_that_are_no_certificates_are_named(keys):
    for files in (["leader.pem", "follower.key", "follower.pem"], ["leader.pem", "leader.key", "follower.key"]):
        with pytest.raises(ctrlab.DataError, match=r"follower\.key"):
            Certificates(*(keys / name for name in files)).load(listens=True)


def test_parties_that_do_not_fit_both_say_so(start):
    both_fail([start("leader"), start("follower", "--seed", 1)], "must agree on seed")


def test_an_error_of_one_party_is_announced_to_the_other_without_its_details(start, tmp_path):
    (metrics_file := tmp_path / "out/leader/metrics.json").parent.mkdir(parents=True)
    metrics_file.write_text("{}")
    leader, follower = start("leader"), start("follower")
    both_fail([leader], "results of another run")
    status, said = follower.wait()
    assert status == 1 and "an error of its own" in said and "metrics.json" not in said


@pytest.mark.parametrize("difference", [{"seed": 1}, {"rows": range(1900)}])
def test_rows_out_of_step_end_both(start, own_store, difference):
    both_fail([start("leader"), start("follower", store=own_store("follower", **difference))], "rows are out of step")


@pytest.mark.parametrize(("role", "said"), [("leader", "nobody connected"), ("follower", "nobody listened")])
def test_an_absent_peer_is_not_waited_for(start, role, said):
    both_fail([start(role, "--timeout", 0.3)], said)


def test_a_peer_that_never_shakes_hands_is_not_waited_for(start):
    with socket.create_server(("127.0.0.1", start.port)):
        both_fail([start("follower", "--timeout", 0.3)], "silent")


@pytest.mark.parametrize(
    ("pieces", "said"),
    [
        ([], "silent"),
        ([(1000).to_bytes(4), *[b"x"] * 1000], "silent"),  # slowly: the deadline is for the whole frame
        ([(2**31).to_bytes(4)], "oversized"),
        ([(5).to_bytes(4) + b"hello"], "malformed"),
    ],
)
def test_a_faulty_peer_ends_in_an_error(start, keys, pieces, said):
    follower = start("follower", "--timeout", 1.5)
    certificates = Certificates(keys / "leader.pem", keys / "leader.key", keys / "follower.pem")
    with closing(Connection(("127.0.0.1", start.port), True, certificates)) as connection:
        assert decode(connection.receive())[0].phase == "hello"
        for piece in pieces:
            try:
                connection._socket.sendall(piece)
            except OSError:
                break
            time.sleep(0.05)
        both_fail([follower], said)


@pytest.fixture(scope="module")
def held(own_store):
    """Each party's store and ids. They have rows 100 to 399 in common, and in different orders."""
    pytest.importorskip("private_set_intersection")
    rows = {"leader": list(range(400)), "follower": random.Random(0).sample(range(100, 450), 350)}
    stores = {
        "leader": own_store("leader", rows["leader"]),
        "follower": own_store("follower", rows["follower"], split=None, split_by="time"),
    }
    return {role: (stores[role], [f"user {row}" for row in rows[role]]) for role in OTHER}


def test_both_train_on_the_same_common_rows_and_no_id_is_sent(held, store):
    seen, wire, both = {"leader": [], "follower": []}, [], []
    for config, (own, ids) in zip(parsed(*pair()), held.values(), strict=True):
        both.append(wide_deep_party([config], own, ids=ids, **SMALL))
        both[-1].nets[0].module.register_forward_pre_hook(
            lambda _, inputs, role=config.role: seen[role].extend(inputs[1].tolist())
        )
    assert sum(run_together(both, wire=wire)["rows"].values()) == 300
    joined = {(*mine[:7], *theirs[:6]) for mine, theirs in zip(*seen.values(), strict=True)}
    assert joined == set(map(tuple, next(iter(ctrlab.Batches(store, 400, None))).dense[100:].tolist()))
    assert b"user" not in b"".join(wire)


def test_rows_are_aligned_from_the_command_line(start, held, tmp_path):
    for role, (_, ids) in held.items():
        (tmp_path / f"{role}.ids").write_text("\n".join(ids) + "\n\n", "utf-8-sig", newline="\r\n")
        assert read_ids(tmp_path / f"{role}.ids") == ids
    commands = [start(role, "--ids", tmp_path / f"{role}.ids", store=held[role][0]) for role in OTHER]
    assert [command.wait()[0] for command in commands] == [0, 0]
    assert sum(metrics(tmp_path / "out")["rows"].values()) == 300


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda ids: ["id", *ids], "401 ids for 400 rows"),
        (lambda ids: [*ids[:-1], ids[1]], "id 400 repeats id 2"),
        (lambda ids: ["", *ids[1:]], "id 1 is empty"),
        (lambda ids: [name.upper() for name in ids], "no train rows in common"),
    ],
)
def test_unusable_ids_are_refused(held, change, said):
    (leader, follower), (own, ids) = parsed(*pair()), held["leader"]
    other = wide_deep_party([follower], held["follower"][0], ids=held["follower"][1], **SMALL)
    with pytest.raises(ctrlab.Error, match=said):
        run_together([wide_deep_party([leader], own, ids=change(ids), **SMALL), other])
