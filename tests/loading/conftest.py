import pytest


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    from loading.datasets import write_data  # here, as the GPU check runs this folder with few packages

    return write_data(tmp_path_factory.mktemp("data"))
