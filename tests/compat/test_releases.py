import pytest

from tests.compat.releases import RELEASES, Release, run


def test_a_clone_without_the_release_says_what_to_do(tmp_path):
    run("git", "init", tmp_path)
    with pytest.raises(LookupError, match="git fetch --unshallow"):
        Release(next(iter(RELEASES)), tmp_path / "release", repository=tmp_path)
