from tests.conformance import measure, misses


def test_matches_reference(renderer, reference_file):
    errors = measure(renderer, reference_file)
    if reference_file.stem.startswith("mesh"):
        assert {"face", "image", "grad_clip"} <= errors.keys()
    assert errors
    assert not misses(errors), errors
