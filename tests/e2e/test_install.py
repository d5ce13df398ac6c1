"""`bitraster.compat.install` and `python -m bitraster.compat`, each in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import bitraster
from bitraster.compat import __main__ as command
from bitraster.compat import _install

PACKAGE_ROOT = str(Path(bitraster.__file__).parents[1])
# What `install` leaves for a child. It spares a test the import of PyTorch.
AS_A_CHILD = {
    "PYTHONPATH": os.pathsep.join(
        [str(Path(_install.__file__).with_name("_startup")), PACKAGE_ROOT]
    ),
    "BITRASTER_COMPAT_PREFIX": sys.prefix,
}
REAL_PACKAGES = {
    "nvdiffrast/__init__.py": "__version__ = '0.3.1'",
    "nvdiffrast/torch/__init__.py": "from .ops import rasterize",
    "nvdiffrast/torch/ops.py": "def rasterize(): ...",
    "kaolin/__init__.py": "from . import io, render\n__version__ = '0.17.0'",
    "kaolin/io.py": "def import_mesh(): return 'real'",
    "kaolin/render/__init__.py": "from . import easy, mesh",
    "kaolin/render/easy.py": "from .mesh import texture_mapping as sample",
    "kaolin/render/mesh.py": "def texture_mapping(): ...\ndef deftet(): return 'real'",
    "kaolin-0.17.0.dist-info/METADATA": "Name: kaolin\nVersion: 0.17.0",
}
CHECK_REAL_KAOLIN = """
import importlib.metadata, kaolin, bitraster.compat.kaolin as ours
assert kaolin.render.mesh.texture_mapping is ours.render.mesh.texture_mapping
assert kaolin.render.easy.sample is ours.render.mesh.texture_mapping
assert kaolin.render.mesh.deftet() == kaolin.io.import_mesh() == "real"
assert kaolin.__version__ == importlib.metadata.version("kaolin") == "0.17.0"
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder with the given files, and checks its exit status."""

    def run(*arguments, files=None, env=None, status=0):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": PACKAGE_ROOT} | (env or {}),
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert result.returncode == status, result.stderr
        return result

    return run


def test_every_way_to_find_the_packages(python):
    program = """
        import importlib.metadata, importlib.util, os, pickle, sys
        import bitraster.compat
        from bitraster.compat import _install

        _install._find_real_kaolin = lambda: None
        bitraster.compat.install()
        before = list(sys.meta_path), dict(os.environ)
        bitraster.compat.install()
        assert before == (sys.meta_path, dict(os.environ))

        for name, version in ("nvdiffrast", "0.4.0"), ("kaolin", "0.18.0"):
            assert importlib.util.find_spec(name).name == name
            assert importlib.metadata.version(name) == version
            assert name in [x.name for x in importlib.metadata.distributions()]
        assert not list(importlib.metadata.distributions(path=["."]))
        assert importlib.util.find_spec("nvdiffrast.torch")
        assert not importlib.util.find_spec("nvdiffrast.tensorflow")

        import bitraster.compat.nvdiffrast as ours
        import nvdiffrast.torch as dr
        assert dr.rasterize is dr.ops.rasterize is ours.rasterize
        import nvdiffrast.torch.ops
        from nvdiffrast import torch as again
        from nvdiffrast.torch import *
        from nvdiffrast.torch.ops import texture as from_ops
        assert again is dr and from_ops is texture is ours.texture
        assert nvdiffrast.__version__ == "0.4.0" and os.path.isfile(nvdiffrast.__file__)
        assert pickle.loads(b"cnvdiffrast.torch.ops\\nDepthPeeler\\n.") is ours.DepthPeeler
        assert not [name for name in sys.modules if "kaolin" in name]

        import kaolin.ops.mesh
        import kaolin as kal
        import bitraster.compat.kaolin as ours
        from kaolin.io.obj import import_mesh
        from kaolin.ops.mesh import check_sign
        from kaolin.render.camera import *
        from kaolin.render.mesh.utils import texture_mapping
        assert kal is ours and kal.__version__ == "0.18.0" and importlib.util.find_spec("kaolin")
        assert check_sign is kaolin.ops.mesh.check_sign and Camera is ours.render.camera.Camera
        assert import_mesh is ours.io.obj.import_mesh
        assert texture_mapping is ours.render.mesh.texture_mapping
        try:
            import kaolin.ops.spc
        except ModuleNotFoundError as error:
            print(error)
    """
    result = python("program.py", files={"program.py": program})
    assert result.stdout.startswith("kaolin.ops.spc is not in Bitraster's")


def test_real_packages_that_are_imported_later(python):
    program = "import nvdiffrast.torch as dr\nassert 'bitraster' in dr.rasterize.__module__"
    python("-c", program + CHECK_REAL_KAOLIN, files=REAL_PACKAGES, env=AS_A_CHILD)


def test_real_packages_that_were_imported_first(python):
    program = """
import kaolin, nvdiffrast.torch as dr
import bitraster.compat, bitraster.compat.nvdiffrast as ours
bitraster.compat.install()
assert dr.rasterize is dr.ops.rasterize is ours.rasterize and dr.texture is ours.texture
"""
    result = python("-c", program + CHECK_REAL_KAOLIN, files=REAL_PACKAGES)
    for name in ("nvdiffrast.torch", "kaolin"):
        assert f"RuntimeWarning: {name} was imported before" in result.stderr


def test_a_program_runs_as_under_plain_python(python):
    program = """
        import sys
        print(sys.argv, sys.path, __name__, __file__, __spec__, sys.flags, "torch" in sys.modules)
        raise KeyError(3)
    """
    arguments, files = ("src/train.py", "-m", "a b"), {"src/train.py": program}
    plain = python("-B", *arguments, files=files, status=1)
    ours = python("-Bm", "bitraster.compat", *arguments, status=1)
    assert (ours.stdout, ours.stderr) == (plain.stdout, plain.stderr)


def test_a_module_and_its_workers(python):
    program = """
        import multiprocessing, sys
        import nvdiffrast

        class Job:
            def run(self):
                return nvdiffrast.__version__

        if __name__ == "__main__":
            for method in ("spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply_async(Job().run).get(60))
            sys.exit(int(sys.argv[1]))
    """
    files = {"app/train.py": program, **REAL_PACKAGES}
    result = python("-m", "bitraster.compat", "-m", "app.train", "7", files=files, status=7)
    assert result.stdout.split() == ["0.4.0"] * 2


def test_a_child_keeps_its_sitecustomize_and_another_environment_its_packages(python, tmp_path):
    files = {"site/sitecustomize.py": "mark = 'own'", **REAL_PACKAGES}
    program = "import nvdiffrast, sitecustomize; print(nvdiffrast.__version__, sitecustomize.mark)"
    env = AS_A_CHILD | {"PYTHONPATH": f"{AS_A_CHILD['PYTHONPATH']}{os.pathsep}{tmp_path / 'site'}"}
    assert python("-c", program, files=files, env=env).stdout == "0.4.0 own\n"
    other = env | {"BITRASTER_COMPAT_PREFIX": str(tmp_path)}
    assert python("-c", program, env=other).stdout == "0.3.1 own\n"


@pytest.mark.parametrize(("arguments", "status"), [([], 2), (["-I", "a.py"], 2), (["--help"], 0)])
def test_usage(arguments, status, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["__main__.py", *arguments])
    assert command.main() == status
    assert "".join(capsys.readouterr()).startswith("usage: python")


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("-m bitraster.compat", []),
        ("-W error -umbitraster.compat", ["-W", "error", "-u"]),
    ],
)
def test_the_interpreters_options_are_kept(line, options, monkeypatch):
    monkeypatch.setattr(sys, "orig_argv", ["python", *line.split(), "-m", "train"])
    monkeypatch.setattr(sys, "argv", ["__main__.py", "-m", "train"])
    assert command._interpreter_options() == options
