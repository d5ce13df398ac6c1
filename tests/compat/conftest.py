import pytest

import bitraster as br
from bitraster.server_process import find_server
from tests.compat.releases import RELEASES, ROOT, Client, Release, run


def _client(tree, tmp_path_factory):
    client = Client(tree, find_server(), tmp_path_factory.mktemp("bin"))
    client.assert_imports_its_own_package()
    return client


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    try:
        return Release(request.param, tmp_path_factory.mktemp("release"))
    except LookupError as error:
        pytest.exit(str(error), returncode=1)


@pytest.fixture(scope="session")
def released_client(release, tmp_path_factory):
    """The release's client, with today's server."""
    return _client(release.tree, tmp_path_factory)


@pytest.fixture(scope="session")
def current_client(tmp_path_factory):
    """Today's client, with today's server."""
    client = _client(ROOT, tmp_path_factory)
    assert br.__path__ == [str(client.package)], "the tests import another checkout's package"
    return client


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """A folder with `tokens`, and a self-signed `cert` for 127.0.0.1 with its `key`."""
    folder = tmp_path_factory.mktemp("keys")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-keyout key -out cert -addext subjectAltName=IP:127.0.0.1"
    )
    run(*command.split(), cwd=folder)
    (folder / "tokens").write_text("0123456789abcdef")
    return folder
