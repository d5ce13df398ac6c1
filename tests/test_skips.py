"""The --no-skips option, in runs of small test files under the project's own conftest.py."""

from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

HEADER = "import pytest\nfrom tests.skips import skip_for_hardware\n"
FORBIDDEN = {
    "in_a_test": "def test(): pytest.skip('needs helm')",
    "worded_like_hardware": "def test(): pytest.skip('needs a GPU')",
    "in_a_fixture": "def test(mesh_folder): pass",
    "for_lack_of_files": "def test(reference_file): pass",
    "by_a_mark": "@pytest.mark.skipif(True, reason='needs grpcurl')\ndef test(): pass",
    "without_parameters": "@pytest.mark.parametrize('x', [])\ndef test(x): pass",
    "as_an_expected_failure": "@pytest.mark.xfail\ndef test(): assert False",
    "of_a_module": "pytest.importorskip('a_missing_module')\ndef test(): pass",
}


@pytest.fixture
def run(pytester):
    def run(source, *options):
        pytester.makeconftest(Path(__file__).with_name("conftest.py").read_text())
        pytester.makepyfile(HEADER + source)
        return pytester.runpytest_inprocess("-rs", "-p", "no:hypothesispytest", *options)

    return run


@pytest.mark.parametrize("how", FORBIDDEN)
def test_a_skip_fails_only_with_the_option(run, how):
    assert run(FORBIDDEN[how] + "\ndef test_other(): pass").ret in (
        pytest.ExitCode.OK,
        pytest.ExitCode.NO_TESTS_COLLECTED,
    )
    strict = run(FORBIDDEN[how], "--no-skips")
    assert strict.ret in (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERRUPTED)
    assert "--no-skips forbids this skip" in strict.stdout.str()


def test_a_skip_for_hardware_stays_a_skip(run):
    """The second test of a session's fixture gets the skip that the first one cached."""
    source = """
@pytest.fixture(scope="session")
def card(): skip_for_hardware("needs a card")
def test_first(card): pass
def test_second(card): pass
def test_directly(): skip_for_hardware("needs a card")
def test_passes(): pass
"""
    result = run(source, "--no-skips")
    result.assert_outcomes(passed=1, skipped=3)
    assert result.ret == pytest.ExitCode.OK
    assert "needs a card" in result.stdout.str()
