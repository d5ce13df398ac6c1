"""The cases of the Gaussian renderer, for operator_cases.py."""

from tests.e2e.case_notation import Case, CheckedElsewhere, Input, coefficients, signed
from tests.e2e.mesh_inputs import camera

DIFFERENTIABLE = "color alpha depth centres conics mean_depths"


def gaussian_cases():
    scene = {
        "means": Input("B,N,3|N,3"),
        "rotations": Input("N,4|B,N,4", signed),
        "scales": Input("N,3|B,N,3"),
        "opacities": Input("N|B,N"),
    }
    features = {"features": Input("N,C|B,N,C")}
    harmonics = {"harmonics": Input("N,K,C|B,N,K,C")}
    variants = {
        "": features
        | {
            "camera": camera(),
            "background": Input("C|H,W,C|B,H,W,C"),
            "screen_offsets": Input("N,2|B,N,2"),
        },
        "harmonics": harmonics | {"camera": camera(), "antialiased": True, "blur": 2},
        "orthographic": harmonics | {"camera": camera(projection="orthographic"), "max_alpha": 0.8},
        "lens": features | {"camera": camera(distortion=Input("B,8|8", coefficients))},
        "fisheye": features
        | {"camera": camera(distortion=Input("B,4|4", coefficients), projection="fisheye")},
    }
    for variant, settings in variants.items():
        yield Case(
            "render_gaussians",
            DIFFERENTIABLE,
            scene | settings,
            "radii",
            variant=variant,
            empty_lists={"means": -9},
        )
    yield Case(
        "render_gaussians",
        "alpha",
        scene | {"camera": camera(), "absolute_probe": Input("N,2|B,N,2")},
        variant="probe",
        checked_elsewhere=CheckedElsewhere(
            "absolute_probe",
            "It is never read, and its gradient is a statistic.",
            "test_gaussians.py::test_images_and_gradients_match_float64",
        ),
        empty_lists={"means": -9},
    )
