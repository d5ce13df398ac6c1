import pytest

from tests.conformance import measure, misses


def test_matches_reference(renderer, reference_file):
    errors = measure(renderer, reference_file)
    if errors is None:
        pytest.skip("this kind of reference file is not built")
    assert {"face", "image", "grad_clip"} <= errors.keys()
    assert not misses(errors), errors
