"""The release's Python client passes its own tests against today's server."""

import pytest

# Tests of the wire, of errors and of the life of a call or a fit, with a filter for pytest's -k.
# test_fingerprints.py runs those that compare bits.
TESTS = {
    "test_access.py": "not beyond_loopback",
    "test_bad_input.py": "not (camera.pose and required)",  # A pose now has a default.
    "test_client.py": "any_kind or narrow_types or command_line",
    "test_fit.py": "take_effect or from_the_client or checkpoint_still or bad_ or diverging"
    " or sent_twice or stop_ends",
    "test_operations.py": "finds_no_difference or excess or uploads or sigterm or request_id",
    "test_server.py": "",
    "test_systems.py": "blank or empty or wrong_cameras or memory_limit",
}
# The first release's test of a newer checkpoint takes format 2 for one, and that now exists.
NEWER_FORMAT = {'pack("<I", 2)': 'pack("<I", 99)', "newer .* format 2": "newer .* format 99"}


@pytest.mark.parametrize("file", TESTS)
def test_its_own_tests_pass(release, released_client, file):
    test = release.tree / "tests" / "e2e" / file
    if file == "test_fit.py":
        for old, new in NEWER_FORMAT.items():
            test.write_text(test.read_text().replace(old, new))
    output = released_client.python(
        "-m", "pytest", "--runs=1", "-k", TESTS[file], f"tests/e2e/{file}", cwd=release.tree
    )
    assert "skipped" not in output.splitlines()[-1], output
