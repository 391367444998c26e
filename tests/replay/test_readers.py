"""Whatever a reader is given, only our own errors come out."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from .readers import NAMES, Readers

ODD = st.sampled_from(
    [None, True, -1, 0, 1, 2, 2**53, 2**64, 1e308, "", "\ud800", "\0", "a" * 64, "AA==", [], {}]
)
PIECES = [b"", b"\n", b"\n\n", b"\xff", b"\xff\xfe", b'"', b"\\", b"[" * 5000, b"9" * 5000, "— ".encode()]


@pytest.fixture(scope="module")
def readers(real, tmp_path_factory):
    return Readers(real, tmp_path_factory.mktemp("scratch"))


def with_a_part_changed(value, draw):
    if not (isinstance(value, dict | list) and value):
        return draw(ODD)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    how = draw(st.sampled_from(["inside", "inside", "inside", "replace", "drop"]))
    if how == "drop":
        del value[key]
    else:
        value[key] = draw(ODD) if how == "replace" else with_a_part_changed(value[key], draw)
    return value


def mutated(sample, draw):
    if sample.startswith((b"{", b"[")) and b"\n" not in sample and draw(st.integers(0, 3)):
        return json.dumps(with_a_part_changed(json.loads(sample), draw), separators=(",", ":")).encode()
    start = draw(st.integers(0, len(sample)))
    end = start + draw(st.sampled_from([0, 1, 4, len(sample)]))
    return sample[:start] + draw(st.sampled_from(PIECES) | st.binary(max_size=4)) + sample[end:]


@pytest.mark.parametrize("name", NAMES)
@settings(
    max_examples=75, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(data=st.data())
def test_a_reader_raises_only_our_errors(readers, name, data):
    getattr(readers, name)(mutated(data.draw(st.sampled_from(readers.samples[name])), data.draw))
