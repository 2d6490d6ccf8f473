"""The fixtures that users test their deployments with."""

from gateway.config import Access
from gateway.updates.deploying import roll_call
from tests.support.families import fitted


def test_a_gateway_takes_the_name_that_the_test_gives_it(edge_broker, edge_gateway, tmp_path):
    fitted("linear-svm").save(tmp_path / "motor.edgeml")
    edge_gateway(tmp_path / "motor.edgeml", "--name", "hall", "--engine", "numpy")
    assert roll_call(Access(broker=str(edge_broker.address))) == {"hall": "online"}
