import pytest

from tests.support.mqtt import Listener, any_broker


@pytest.fixture
def broker(tmp_path):
    with any_broker(tmp_path) as broker:
        yield broker


@pytest.fixture
def client(broker):
    with Listener(broker) as client:
        yield client
