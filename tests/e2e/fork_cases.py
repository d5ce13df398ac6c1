"""python -m tests.e2e.fork_cases CASE KIND: one case of test_fork.py, in a process of its own."""

import contextlib
import gc
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import bitraster as br
from bitraster.server_process import LocalServer

MESH = br.shapes.blob(1)
SMALL, LARGE = (br.Camera.orbit(MESH, height=side, width=side) for side in (16, 200))
X = np.zeros(4)
PROBLEM = br.Problem({"l2": br.losses.l2(X, np.arange(4))}, [br.Adam(X, 0.01)])


def opener(kind):
    """A function that makes a renderer. Any server that it needs is in the environment."""
    if kind == "connect" and "BITRASTER_ADDRESS" not in os.environ:
        opener.server = LocalServer("cpu", ["--listen=127.0.0.1:0"])
        os.environ["BITRASTER_ADDRESS"] = opener.server.address.replace("127.0.0.1", "localhost")
    return br.connect if kind == "connect" else lambda: getattr(br, kind)("cpu")


def work(renderer):
    """A unary call, a stream, an error and a fit."""
    with pytest.raises(br.InvalidArgumentError, match="NaN"):
        renderer.evaluate(br.ops.normalize([[np.nan, 0, 0]]))
    return (
        renderer.render(MESH, SMALL).fingerprint,
        renderer.render(MESH, LARGE).color.tobytes(),
        list(renderer.optimize(PROBLEM, steps=5))[-1].fingerprint,
    )


def in_child(function):
    """The child ends as a script does: through finalizers and the interpreter's own clean-up."""
    pid = os.fork()
    if pid == 0:
        function()
        gc.collect()
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0


def check(condition):
    assert condition


def inherited_and_new_renderers(kind):
    make = opener(kind)
    with make() as renderer:
        expected = work(renderer)

        def child():
            assert work(renderer) == expected
            with make() as own:
                assert work(own) == expected
            in_child(lambda: check(work(renderer) == expected))
            assert work(renderer) == expected

        in_child(child)
        assert work(renderer) == expected


def parent_that_has_closed(kind):
    make = opener(kind)
    with make() as renderer:
        expected = work(renderer)

    def child():
        with pytest.raises(ValueError, match="closed"):
            renderer.info()
        assert work(make()) == expected

    in_child(child)


def parent_that_never_began(kind):
    def child():
        assert work(make())
        assert not children_named("bitraster._transport.relay")

    make = opener(kind)
    in_child(child)


def inherited_fit(kind):
    with opener(kind)() as renderer:
        expected = [step.fingerprint for step in renderer.optimize(PROBLEM, steps=20)]
        with renderer.optimize(PROBLEM, steps=10, patience=0) as fit:
            list(fit)
            fit.steps = 20
            in_child(lambda: check([step.fingerprint for step in fit] == expected[10:]))
            assert [step.fingerprint for step in fit] == expected[10:]
        path = Path(tempfile.mkdtemp()) / "checkpoint"
        with renderer.optimize(PROBLEM, steps=5, patience=0, checkpoint=path) as fit:
            for step in fit:
                if step.number == 4:
                    in_child(lambda: None)  # It leaves this block through SystemExit.
                    assert not path.exists()
        shutil.rmtree(path.parent)


def other_threads_in_calls(kind):
    renderer, finished, results = opener(kind)(), threading.Event(), []
    expected = work(renderer)

    def keep_working():
        while not finished.is_set():
            try:
                results.append(work(renderer) == expected)
            except Exception as error:
                results.append(error)

    threads = [threading.Thread(target=keep_working) for _ in range(2)]
    for thread in threads:
        thread.start()
    in_child(lambda: check(work(renderer) == expected))
    for _ in range(3):
        in_child(renderer.close)
    finished.set()
    for thread in threads:
        thread.join()
    assert set(results) == {True}


def children_named(word):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
            if parent == os.getpid() and word in (folder / "cmdline").read_text():
                found.append(int(folder.name))
    return found


def relay_that_is_killed(kind):
    def child():
        assert work(renderer) == expected
        (relay,) = children_named("bitraster._transport.relay")
        os.kill(relay, signal.SIGKILL)
        assert work(renderer) == expected

    with opener(kind)() as renderer:
        expected = work(renderer)
        in_child(child)


def child_that_is_killed(kind):
    """Its relay has a copy of the pipe, as its standard error, until it ends."""
    with opener(kind)() as renderer:
        read_end, write_end = os.pipe()
        if (pid := os.fork()) == 0:
            os.dup2(write_end, 2)
            fit = renderer.optimize(PROBLEM)
            os.write(2, b"%d" % (fit.step + len(children_named("bitraster._transport.relay"))))
            os.kill(os.getpid(), signal.SIGKILL)
        os.close(write_end)
        with os.fdopen(read_end) as pipe:
            assert pipe.read() == "1"
        os.waitpid(pid, 0)


class Gradients:
    """A Dataset that differentiates through bitraster.torch and a compatibility module."""

    def __init__(self, kind, renderer=None):
        self.kind, self.renderer = kind, renderer

    def __len__(self):
        return 2

    def __getitem__(self, index):
        import torch

        import bitraster.compat.nvdiffrast as dr
        import bitraster.torch

        self.renderer = self.renderer or opener(self.kind)()
        vertices = torch.tensor(MESH.vertices * (1 - index / 8), requires_grad=True)
        frame = bitraster.torch.render(self.renderer, MESH.replace(vertices=vertices), SMALL)
        clip = torch.nn.functional.pad(vertices / 2, (0, 1), value=1)[None]
        faces = torch.tensor(MESH.faces, dtype=torch.int32)
        raster, _ = dr.rasterize(dr.RasterizeCudaContext(), clip, faces, (8, 8))
        image, _ = dr.interpolate(vertices, raster, faces)
        if not torch.is_grad_enabled():
            return image
        (first,) = torch.autograd.grad(frame.color.sum(), vertices)
        (second,) = torch.autograd.grad(image.sum(), vertices)
        return torch.cat([x.detach().flatten() for x in (frame.color, image, first, second)])


def data_loaders(kind, contexts=("fork",)):
    import torch

    dataset = Gradients(kind)
    with torch.no_grad():  # With CUDA, PyTorch itself refuses autograd in a fork after it has run.
        dataset[0]
    found = []
    for context in contexts:
        loader = torch.utils.data.DataLoader(
            dataset if context == "fork" else Gradients(kind),
            num_workers=2 if context == "fork" else 1,
            multiprocessing_context=context,
        )
        found.append(torch.cat(list(loader)))
    expected = torch.stack([dataset[0], dataset[1]])
    assert all(torch.equal(batches, expected) for batches in found)
    with pytest.raises(TypeError, match="must make its own"):
        pickle.dumps(dataset)


def data_loaders_that_do_not_fork(kind):
    data_loaders(kind, ["forkserver", "spawn"])


def inherited_forward_pass(kind):
    import torch

    import bitraster.torch

    def child():
        for use in (frame.color.sum().backward, lambda: frame.fingerprint):
            with pytest.raises(br.UnavailableError, match='multiprocessing_context="spawn"'):
                use()

    vertices = torch.tensor(MESH.vertices, requires_grad=True)
    frame = bitraster.torch.render(opener(kind)(), MESH.replace(vertices=vertices), SMALL)
    in_child(child)
    frame.color.sum().backward()
    assert vertices.grad.any()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    globals()[sys.argv[1]](sys.argv[2])
