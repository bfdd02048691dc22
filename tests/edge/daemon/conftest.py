import pytest

from tests.support.mqtt import Listener, Mosquitto


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def client(broker):
    with Listener(broker) as client:
        yield client
