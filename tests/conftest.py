from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import bitraster as br
from bitraster.server_process import find_server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--references", type=Path, help="a folder of other renderers' .npz results")
    parser.addoption("--runs", type=int, default=100, help="to compare, where bits must repeat")
    parser.addoption("--meshes", type=Path, help="a folder of .obj test meshes")


def pytest_generate_tests(metafunc):
    for name, option, pattern in [
        ("reference_file", "--references", "*.npz"),
        ("mesh_file", "--meshes", "*.obj"),
    ]:
        if name not in metafunc.fixturenames:
            continue
        folder = metafunc.config.getoption(option)
        paths = sorted(folder.glob(pattern)) if folder else []
        if folder and not paths:
            raise pytest.UsageError(f"{folder} holds no {pattern}")
        skipped = pytest.param(None, marks=pytest.mark.skip(reason=f"needs {option}=folder"))
        metafunc.parametrize(name, [pytest.param(p, id=p.stem) for p in paths] or [skipped])


@pytest.fixture(scope="session")
def mesh_folder(request):
    return request.config.getoption("--meshes") or pytest.skip("needs --meshes=folder")


@pytest.fixture(scope="session")
def runs(request):
    return request.config.getoption("--runs")


@pytest.fixture(scope="session")
def renderer():
    """On the GPU wherever there is one."""
    with br.local() as started:
        yield started


@pytest.fixture(scope="session")
def cpu():
    with br.local("cpu", flags=["--threads=3"]) as started:
        yield started


@pytest.fixture(scope="session")
def gpu(renderer):
    if renderer.info().devices[0].id == "cpu":
        pytest.skip("needs a GPU")
    return renderer


@pytest.fixture
def faulty(monkeypatch):
    """Makes the servers that a test starts run on a device that can misbehave."""
    program = Path(find_server()).resolve().with_name("bitraster-faulty-server")
    if not program.exists():
        pytest.skip("needs bitraster-faulty-server")
    monkeypatch.setenv("BITRASTER_SERVER", str(program))
