import pytest

from gateway.mqtt.broker_queue import BrokerQueue
from gateway.mqtt.losses import LossWatch


@pytest.mark.parametrize("was_resumed", [False, True])
def test_a_first_burst_of_the_queues_size_shows_a_loss_only_if_it_can_have_waited(was_resumed):
    watch = LossWatch(queue := BrokerQueue(capacity=50))
    queue.note(50, 50, 20, listened_at=0, now=0.1)
    assert not watch.shows_loss(list(range(1, 51)), 100.1, 100, was_resumed)
    assert watch.shows_loss([], 102.1, 100, was_resumed) == was_resumed
