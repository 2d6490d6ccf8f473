import pytest

from edge_ml.data import Reading, read_recordings


@pytest.fixture
def read(tmp_path):
    def reader(*contents, name="log.csv", **reading):
        paths = [tmp_path / f"{'b' * at}{name}" for at in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recordings(paths, reading=Reading(**reading))

    return reader
