from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import bitraster as br
from bitraster.server_process import find_server
from tests import skips

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


CUDA_TORCH_MISSING = (
    "needs a GPU and a PyTorch with CUDA, which the toolchain's lacks. After `make build`, with a "
    "Python that has one: `python -m pip install -e client/python pytest hypothesis && "
    "BITRASTER_SERVER=build/bitraster-server python -m pytest -m cuda_torch`"
)


def pytest_addoption(parser):
    skips.add_option(parser)
    parser.addoption("--references", type=Path, help="a folder of other renderers' .npz results")
    parser.addoption("--gaussians", type=Path, help="a folder of gsplat's .npz results")
    parser.addoption("--runs", type=int, default=100, help="to compare, where bits must repeat")
    parser.addoption("--meshes", type=Path, help="a folder of .obj test meshes")


def pytest_configure(config):
    skips.configure(config)
    config.addinivalue_line("markers", "cuda_torch: runs on PyTorch's CUDA tensors")


def pytest_generate_tests(metafunc):
    for name, option, pattern in [
        ("reference_file", "--references", "*.npz"),
        ("gsplat_file", "--gaussians", "*.npz"),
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
    """A local server, on the GPU wherever there is one."""
    with br.local() as started:
        yield started


@pytest.fixture(scope="session")
def cpu():
    with br.local("cpu", flags=["--threads=3"]) as started:
        yield started


@pytest.fixture(scope="session")
def gpu(renderer):
    if renderer.info().devices[0].id == "cpu":
        skips.skip_for_hardware("needs a GPU")
    return renderer


@pytest.fixture(scope="session")
def cuda_torch():
    import torch  # It takes seconds to load, and most tests do without it.

    if not torch.cuda.is_available():
        skips.skip_for_hardware(CUDA_TORCH_MISSING)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda_torch)])
def torch_device(request):
    """Each device that PyTorch's tensors can be on."""
    if request.param == "cuda":
        request.getfixturevalue("cuda_torch")
    return request.param


@pytest.fixture
def faulty(monkeypatch):
    """Makes the servers that a test starts run on a device that can misbehave."""
    program = Path(find_server()).resolve().with_name("bitraster-faulty-server")
    if not program.exists():
        pytest.skip("needs bitraster-faulty-server")
    monkeypatch.setenv("BITRASTER_SERVER", str(program))
