"""Each released fingerprint is still pinned, and today's server gives it to both clients."""

import json
from types import SimpleNamespace

import pytest

from tests.compat.releases import ROOT
from tests.e2e import helpers


def pinned_in(tree):
    return json.loads((tree / "tests/e2e/fingerprints.json").read_text())


def changed(released, found):
    return {name: found.get(name) for name in released if found.get(name) != released[name]}


def test_released_fingerprints_are_still_pinned(release):
    assert changed(pinned_in(release.tree), pinned_in(ROOT)) == {}


@pytest.mark.parametrize("which", ["released", "current"])
def test_released_fingerprints_hold(request, release, which, tmp_path):
    """Each client runs the tests of its own tree, which must between them reach every name."""
    client, log = request.getfixturevalue(f"{which}_client"), tmp_path / "log"
    tree = release.tree if which == "released" else ROOT
    files = [f for f in tree.glob("tests/e2e/test_*.py") if "assert_pinned(" in f.read_text()]
    client.python(
        *("-m", "pytest", "-p", "log_pins", "--runs=1", "-k", "pinned", *files),
        cwd=tree,
        variables={"COMPAT_PIN_LOG": str(log)},
    )
    released = pinned_in(release.tree)
    del released["numerics_version"]  # Each of those tests compares it with the server's.
    assert changed(released, dict(map(json.loads, log.read_text().splitlines()))) == {}


def test_pinning_adds_a_name_and_never_changes_one(monkeypatch, tmp_path):
    def renderer(version):
        return SimpleNamespace(info=lambda: SimpleNamespace(numerics_version=version))

    file, before = tmp_path / "fingerprints.json", {"numerics_version": 1, "old": "aa"}
    file.write_text(json.dumps(before))
    monkeypatch.setattr(helpers, "PINNED", file)
    monkeypatch.delenv("BITRASTER_PIN", raising=False)
    with pytest.raises(AssertionError, match="pin 'new' with BITRASTER_PIN=1"):
        helpers.assert_pinned(renderer(1), "new", "bb")

    monkeypatch.setenv("BITRASTER_PIN", "1")
    with pytest.raises(AssertionError, match="never changes"):
        helpers.assert_pinned(renderer(1), "old", "ab")
    with pytest.raises(AssertionError):
        helpers.assert_pinned(renderer(2), "new", "bb")
    assert json.loads(file.read_text()) == before

    helpers.assert_pinned(renderer(1), "old", "aa")
    helpers.assert_pinned(renderer(1), "new", "bb")
    assert json.loads(file.read_text()) == before | {"new": "bb"}
