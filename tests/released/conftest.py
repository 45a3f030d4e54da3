import json

import pytest
from released.thawing import FILES, unpack


@pytest.fixture(scope="session")
def frozen_once(tmp_path_factory):
    return unpack(FILES, tmp_path_factory.mktemp("released"))


@pytest.fixture
def frozen(frozen_once, monkeypatch):
    """The frozen files, as the working folder. It is shared, so a test changes only what no other reads."""
    monkeypatch.chdir(frozen_once)
    return frozen_once


@pytest.fixture(scope="session")
def expected(frozen_once):
    return json.loads((frozen_once / "expected.json").read_text())
