import pytest

from gateway.updates import swapping
from tests.support.site import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(swapping, "LOOK_SECONDS", -1)
    made = Site(tmp_path)
    yield made
    made.kill()
