"""Each case of operator_cases.py: its pinned bits, its gradients, and its seeds for the fuzzer."""

from pathlib import Path

import numpy as np
import pytest

import bitraster as br
from bitraster.server_process import LocalServer
from bitraster.v1 import graph_pb2, options_pb2, tensor_pb2
from tests.e2e import raw
from tests.e2e.case_notation import OWN_FACE_IDS, OWN_PACKED_RASTER, label
from tests.e2e.finite_differences import check_gradients
from tests.e2e.helpers import assert_pinned, noise
from tests.e2e.operator_cases import CASES
from tests.fuzz.seeds import MAX_SEED_SIZE, case_seeds

# Two views that are not square, with enough pixels to see several faces.
SIZES = {"B": 2, "H": 10, "W": 12}
ROLES = [
    options_pb2.float_input,
    options_pb2.index_input,
    options_pb2.float_output,
    options_pb2.index_output,
]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def server(request):
    """A renderer, and a channel to the same server."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    started = LocalServer(request.param, ["--threads=2"])
    with br.connect(started.address) as client, raw.open_channel(started) as channel:
        yield client, channel
    started.stop()


def add_noise_upstream(request, outputs):
    """An upstream gradient of ones would hide a transposed or misplaced element."""
    shapes = {result.name: result.shape for result in outputs}
    for seed, upstream in enumerate(request.upstream):
        upstream.gradient, shape = f"d_{upstream.tensor}", shapes[upstream.tensor]
        request.graph.tensors.add(
            name=upstream.gradient,
            dtype=tensor_pb2.DATA_TYPE_FLOAT32,
            shape=shape,
            data=noise(seed, *shape).tobytes(),
        )


@each(CASES)
def test_it_gives_the_pinned_bits(server, case):
    renderer, channel = server
    call = case.call(**SIZES)
    forward = raw.compute(channel, call.request_for(outputs=case.outputs))
    fingerprints = [forward.fingerprint]
    if case.differentiable:
        request = call.request_for(upstream=case.differentiable.split())
        add_noise_upstream(request, forward.outputs)
        fingerprints.append(raw.compute(channel, request).fingerprint)
    assert_pinned(renderer, f"operator {case.name}", " ".join(fingerprints))


def tensor_fields(descriptor, path=()):
    """The path of each field that the proto marks as an input or an output."""
    for field in descriptor.fields:
        if field.message_type is not None:
            yield from tensor_fields(field.message_type, (*path, field.name))
        elif field.type == field.TYPE_STRING:
            assert any(map(field.GetOptions().HasExtension, ROLES)), f"{field.full_name}: no role"
            yield (*path, field.name)


def test_every_operator_and_each_of_its_tensors_is_in_a_case(server):
    """A case without a pin fails the test above. An output that is all zeros does not count."""
    _, channel = server
    kinds = graph_pb2.Operator.DESCRIPTOR
    assert {case.kind for case in CASES} == set(kinds.fields_by_name)
    assert len({case.name for case in CASES}) == len(CASES), "give each case its own variant"
    used = set()
    for case in CASES:
        reply = raw.compute(channel, case.call(**SIZES).request_for(outputs=case.outputs))
        names = [result.name for result in reply.outputs if any(result.data)]
        assert names, f"{case.name} gives only zeros"
        names += map(label, case.inputs)
        names += ["face_id"] * (case.settings.get("face_id") is OWN_FACE_IDS)
        names += ["packed"] * (case.settings.get("packed") is OWN_PACKED_RASTER)
        used |= {(case.kind, *(x for x in name.split(".") if not x.isdigit())) for name in names}
    refused = {("shade_pbr", "lights", "shadow", "bounds")}  # As test_lights.py checks.
    assert used == set(tensor_fields(kinds)) - refused


def float_inputs(call):
    return {label(path): path for path, array in call.arrays.items() if array.dtype == np.float32}


@each([case for case in CASES if case.differentiable])
def test_its_gradients_match_finite_differences(renderer, case):
    call = case.call(**SIZES)
    left_out = case.no_gradient.split()
    left_out += case.checked_elsewhere.names.split() if case.checked_elsewhere else []
    paths = {name: path for name, path in float_inputs(call).items() if name not in left_out}
    outputs = [name for name in case.differentiable.split() if name not in left_out]
    assert paths

    def build(**arrays):
        values = call.replace({paths[name]: array for name, array in arrays.items()}).values()
        return [values[name] for name in outputs]

    inputs = {name: call.arrays[path] for name, path in paths.items()}
    check_gradients(renderer, build, inputs, **case.gradient_limits)


@each([case for case in CASES if case.no_gradient or case.other_outputs])
def test_what_a_case_calls_constant_has_no_gradient(server, case):
    """Neither `no_gradient` nor `other_outputs` can keep a gradient from being checked."""
    _, channel = server
    call = case.call(**SIZES)
    outputs = raw.compute(channel, call.request_for(outputs=case.outputs)).outputs
    floats = {result.name for result in outputs if result.dtype == tensor_pb2.DATA_TYPE_FLOAT32}
    for upstream, constant in (
        (case.differentiable.split(), case.no_gradient.split()),
        (sorted(floats.intersection(case.other_outputs.split())), float_inputs(call)),
    ):
        if not upstream or not float_inputs(call):
            continue
        request = call.request_for(upstream=upstream)
        add_noise_upstream(request, outputs)
        for gradient in raw.compute(channel, request).gradients:
            if gradient.name.removeprefix("in.") in constant:
                assert not np.frombuffer(gradient.data, np.float32).any(), gradient.name


@each([case for case in CASES if case.checked_elsewhere])
def test_a_case_that_opts_out_names_a_test_that_exists(case):
    file, function = case.checked_elsewhere.test.split("::")
    assert case.checked_elsewhere.reason
    assert f"\ndef {function}(" in Path(__file__).with_name(file).read_text()


def test_every_operator_seeds_the_fuzzer():
    """A seed that is too long is dropped, so some case of each operator must be short enough."""
    seeded = {
        case.kind for case in CASES if all(len(seed) <= MAX_SEED_SIZE for seed in case_seeds(case))
    }
    assert seeded == {case.kind for case in CASES}
