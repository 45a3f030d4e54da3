from ctrlab.util.files import local_path


def test_a_tilde_before_no_users_name_is_part_of_the_path(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert local_path("~/log.csv") == tmp_path / "log.csv"
    assert str(local_path("~no-such-user/log.csv")) == "~no-such-user/log.csv"
