"""MATLAB files, and arrays that were cut off."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from edge_ml import InputError

X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
A, B, C = X.T


def mat(variables, **options):
    savemat(stream := io.BytesIO(), variables, **options)
    return stream.getvalue()


def signals(**named):
    return np.array(list(named.items()), [("Name", object), ("Data", object)])


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    ("variables", "names", "rate"),
    [
        ({"X011_DE_time": A[:, None], "X011_FE_time": B[:, None], "X011RPM": 1797}, ["DE_time", "FE_time"], None),
        ({"X010_DE_time": C[:30], "X011_DE_time": A, "X012_DE_time": C, "ans": C}, ["DE_time"], None),
        ({"walk_3": X}, ["ch1", "ch2", "ch3"], None),
        ({"data": X.T, "Fs": 50.0, "about": "a pump"}, ["ch1", "ch2", "ch3"], 50),
        ({"bearing": {"gs": A, "sr": 1000, "rate": 25, "load": "270"}}, ["ch1"], 1000),
        ({"t": np.arange(40) / 20, "emg": X[:, :2], "hand": {"grip": C}}, ["emg1", "emg2", "hand.grip"], 20),
        ({"run_7": {"Y": signals(amps=A, force=C[:9], shake=B), "Info": {"by": "x"}}}, ["amps", "shake"], None),
    ],
)
def test_the_longest_arrays_are_the_channels(read, variables, names, rate, compressed):
    recordings = read(mat(variables, do_compression=compressed), name="11.mat")
    assert (recordings.names, recordings.rate_hz) == (names, rate)
    assert_array_equal(recordings.values, X[:, : len(names)])


def test_files_with_different_arrays_are_offered_those_that_all_have(read):
    with pytest.raises(InputError, match="give --channels DE_time,FE_time"):
        read(
            *(mat({f"X100_{end}_time": A for end in ends}) for ends in (["DE", "FE"], ["DE", "FE", "BA"])), name="a.mat"
        )


def test_a_shorter_array_is_named_and_can_be_asked_for(read):
    content = mat({"fast": A, "slow": B[:10], "label": "worn"})
    assert "slow" in read(content, name="a.mat").notes[0]
    recordings = read(content, name="a.mat", channels="slow")
    assert_array_equal(recordings.values[:, 0], B[:10])
    assert set(recordings.answers["label"]) == {"worn"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"MATLAB 7.3 MAT-file".ljust(600), "-v7"),
        (mat({"x": X})[:-40], "damaged"),
        (b"not what it says" * 20, "damaged"),
        (mat({"takes": np.array([A, B[:9]], object)}), "no vector or matrix"),
    ],
    ids=["hdf5", "cut", "other", "cells"],
)
def test_a_matlab_file_that_is_not_read_is_refused_by_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"a\.mat.*{cause}"):
        read(content, name="a.mat")


def test_the_limit_holds_for_what_a_matlab_file_unpacks_to(read, monkeypatch):
    monkeypatch.setattr("edge_ml.data.readers.matlab.MAX_FILE_BYTES", 10**5)
    with pytest.raises(InputError, match="holds over"):
        read(mat({"a": A, "s": {"x": np.zeros(10**5)}}, do_compression=True), name="a.mat")


def test_an_array_that_is_cut_off_gives_its_whole_rows(read):
    np.save(stream := io.BytesIO(), X)
    recordings = read(stream.getvalue()[:-13], name="a.npy")
    assert_array_equal(recordings.values, X[:38])
    assert "cut off after 38 of its 40 rows" in recordings.notes[0]
    np.save(stream := io.BytesIO(), np.asfortranarray(X))
    with pytest.raises(InputError, match="is cut off"):
        read(stream.getvalue()[:-13], name="a.npy")
