"""Every operator, with one tensor in two roles, and with each subset of its upstream gradients."""

import itertools

import grpc
import numpy as np
import pytest
import torch

import bitraster as br
import bitraster.torch
from bitraster.server_process import LocalServer
from bitraster.tensors import Packed
from bitraster.v1 import service_pb2, tensor_pb2
from tests.e2e.case_notation import label
from tests.e2e.helpers import noise
from tests.e2e.operator_cases import CASES


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


DIFFERENTIABLE = [case for case in CASES if case.differentiable]
WITH_PAIRS = [case for case in CASES if any(case.pairs())]


@pytest.fixture(scope="module")
def servers():
    started = []
    yield started
    for server in started:
        server.stop()


@pytest.fixture
def channel(servers):
    """A raw channel to a server that is replaced if it dies, so a crash fails one test at once."""
    if not servers or servers[-1].process.poll() is not None:
        servers.append(LocalServer(flags=["--threads=1"]))
    with grpc.insecure_channel(servers[-1].address) as opened:
        yield opened


def subsets(items):
    sizes = range(1, len(items) + 1)
    return [subset for size in sizes for subset in itertools.combinations(items, size)]


def floats(result):
    return np.frombuffer(result.data, np.float32).reshape(result.shape)


def fingerprints(results):
    return {name: result.fingerprint for name, result in results.items()}


class Sender:
    """Sends one graph with any upstream, gradients and outputs."""

    def __init__(self, channel, call):
        self.channel, self.request = channel, call.request()
        self.names = list(call.values())
        self.differentiable = call.case.differentiable.split()
        tensors = self.request.graph.tensors
        self.inputs = [t.name for t in tensors if t.dtype == tensor_pb2.DATA_TYPE_FLOAT32]
        self.outputs = self.render(self.names)
        for i, name in enumerate(self.differentiable):
            self.add(f"d_{name}", noise(i, *self.outputs[name].shape))

    def add(self, name, array):
        self.request.graph.tensors.append(Packed.of(array, name, False).describe(name, True))

    def send(self, method, request, response_type):
        stub = self.channel.unary_unary(f"/bitraster.v1.RendererService/{method}")
        return response_type.FromString(stub(request.SerializeToString(), timeout=120))

    def render(self, outputs):
        request = service_pb2.RenderRequest(
            graph=self.request.graph, outputs=[{"name": name} for name in outputs]
        )
        return {r.name: r for r in self.send("Render", request, service_pb2.RenderResponse).outputs}

    def backward(self, upstream, gradients=None, outputs=()):
        """`upstream` lists outputs, which get noise, or pairs of a tensor and its gradient."""
        pairs = [(x, f"d_{x}") if isinstance(x, str) else x for x in upstream]
        request = service_pb2.BackwardRequest(
            upstream=[{"tensor": tensor, "gradient": gradient} for tensor, gradient in pairs],
            gradients=[{"name": name} for name in gradients or self.inputs],
            outputs=[{"name": name} for name in outputs],
        )
        request.MergeFrom(self.request)
        response = self.send("Backward", request, service_pb2.BackwardResponse)
        for result in response.outputs:
            assert result.fingerprint == self.outputs[result.name].fingerprint, result.name
        return {result.name: result for result in response.gradients}


def attempt(channel, call):
    """A Sender, or None if the server refuses the data."""
    try:
        return Sender(channel, call)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.INVALID_ARGUMENT:
            raise
        return None


def twins(channel, case):
    """For each pair of inputs: their paths, a call with one tensor for both, and one with a copy.

    The tensor holds the data of whichever input leaves more of the outputs nonzero, or zeros if
    the data of both are refused.
    """
    for a, b, call in case.pairs():
        choices = []
        for array in (call.arrays[a], call.arrays[b], np.zeros_like(call.arrays[a])):
            if choices and not array.any():
                break
            calls = call.replace({a: array, b: array}), call.replace({a: array, b: array.copy()})
            aliased, copied = (attempt(channel, x) for x in calls)
            assert (aliased is None) == (copied is None), (a, b)
            if aliased is not None:
                shown = sum(np.count_nonzero(floats(r)) for r in aliased.outputs.values())
                choices.append((shown, aliased, copied, calls[0]))
        if choices:
            yield a, b, *max(choices, key=lambda choice: choice[0])[1:]
        else:  # Only a camera or a light that aims at itself is refused whatever the data.
            assert a[:-1] == b[:-1]
            assert (a[-1], b[-1]) in (("eye", "target"), ("position", "target"))


@each(WITH_PAIRS)
def test_one_tensor_in_two_roles_acts_as_two_copies(channel, case):
    for a, b, aliased, copied, _ in twins(channel, case):
        first, second = f"in.{label(a)}", f"in.{label(b)}"
        assert fingerprints(aliased.outputs) == fingerprints(copied.outputs), (a, b)
        for upstream in subsets(aliased.differentiable):
            where = f"{first} is {second}, with upstream {upstream}"
            expected = copied.backward(upstream)
            found = aliased.backward(upstream, outputs=aliased.names)
            parts = [floats(expected.pop(name)) for name in (first, second) if name in expected]
            shared = found.pop(first, None)
            assert fingerprints(found) == fingerprints(expected), where
            assert (shared is not None) == bool(parts), where
            if shared is None:
                continue
            # A role may bring several terms, and the sum of them all is rounded once.
            tolerance = 1e-5 * max(np.abs(part).max() for part in parts)
            assert np.abs(floats(shared) - sum(parts)).max() <= tolerance, where
            assert aliased.backward(upstream, [first])[first] == shared, where


def test_a_role_without_a_gradient_still_counts_as_a_term(channel):
    """Two terms are added as floats, and three in fixed point, which drops the 2^-40 here."""
    call = next(case for case in CASES if case.kind == "march_rays").call()
    sender = Sender(channel, call.replace({("rays", "origins"): call.arrays["rays", "directions"]}))
    first_sample = np.zeros(sender.outputs["directions"].shape, np.float32)
    first_sample[0] = 1
    sender.add("one", first_sample)
    sender.add("small", np.full(call.arrays["rays", "origins"].shape, 2**-24 + 2**-40, np.float32))
    found = sender.backward([("directions", "one"), ("in.rays.origins", "small")])
    assert floats(found["in.rays.origins"]).max() == 1


@each(DIFFERENTIABLE)
def test_a_missing_upstream_gradient_acts_as_zeros(channel, case):
    sender = Sender(channel, case.call())
    for name in sender.differentiable:
        sender.add(f"zero_{name}", np.zeros(sender.outputs[name].shape, np.float32))
    for upstream in subsets(sender.differentiable):
        zeros = [(name, f"zero_{name}") for name in sender.differentiable if name not in upstream]
        found = sender.backward(upstream)
        is_constant = (case.kind, *upstream) == ("nearest", "barycentrics")  # For points.
        assert is_constant or any(floats(result).any() for result in found.values()), upstream
        for name, result in sender.backward([*upstream, *zeros]).items():
            expected = floats(result)
            actual = floats(found[name]) if name in found else 0
            assert np.abs(actual - expected).max() <= 1e-5 * np.abs(expected).max(), (
                name,
                upstream,
            )


@each(CASES)
def test_a_result_does_not_depend_on_which_others_are_wanted(channel, case):
    sender = Sender(channel, case.call())
    for outputs in (x for x in subsets(sender.names) if not 3 < len(x) < len(sender.names) - 1):
        assert sender.render(outputs) == {name: sender.outputs[name] for name in outputs}
    for upstream in subsets(sender.differentiable):
        every = sender.backward(upstream, outputs=sender.names)
        choices = [[name] for name in every] + [sorted(set(every) - {name}) for name in every]
        for wanted, output in zip(filter(None, choices), itertools.cycle(sender.names)):
            found = sender.backward(upstream, wanted, [output])
            assert found == {name: every[name] for name in wanted}, (upstream, wanted)


@each(DIFFERENTIABLE)
def test_an_upstream_gradient_may_be_an_input_or_an_output(channel, case):
    sender = Sender(channel, case.call())
    tensors = {t.name: t for t in sender.request.graph.tensors if t.name in sender.inputs}
    tensors |= {name: sender.outputs[name] for name in sender.differentiable}
    for name, tensor in tensors.items():
        sender.add(f"copy_{name}", floats(tensor))
    for output, name in itertools.product(sender.differentiable, tensors):
        if tensors[name].shape != sender.outputs[output].shape:
            continue
        others = [other for other in sender.differentiable if other != output]
        for rest, outputs in (([], []), (others, sender.names)):
            expected = sender.backward([(output, f"copy_{name}"), *rest])
            found = sender.backward([(output, name), *rest], outputs=outputs)
            assert found == expected, (output, name)


@each([case for case in WITH_PAIRS if case.differentiable])
@pytest.mark.filterwarnings("ignore::bitraster.BlankImageWarning")
def test_aliases_give_the_same_bits_in_process(channel, case, torch_device):
    """In process, one forward pass is saved for whichever backward passes follow."""
    with br.embedded() as embedded:
        for a, b, sender, _, call in twins(channel, case):
            if call.arrays[a].dtype != np.float32:
                continue
            shared = torch.tensor(call.arrays[a], device=torch_device, requires_grad=True)
            values = call.replace({a: shared, b: shared}).values()
            images = dict(
                zip(values, bitraster.torch.evaluate(embedded, *values.values()), strict=True)
            )
            for name, image in images.items():
                assert image.detach().cpu().numpy().tobytes() == sender.outputs[name].data
            seeds = {
                name: torch.tensor(noise(i, *images[name].shape), device=torch_device)
                for i, name in enumerate(sender.differentiable)
            }
            for upstream in [*([name] for name in seeds), list(seeds)]:
                (found,) = torch.autograd.grad(
                    [images[name] for name in upstream],
                    shared,
                    [seeds[name] for name in upstream],
                    retain_graph=True,
                    allow_unused=True,
                )
                expected = [r.data for r in sender.backward(upstream, [f"in.{label(a)}"]).values()]
                actual = [] if found is None else [found.cpu().numpy().tobytes()]
                assert actual == expected, (a, b, upstream)
