"""Times a fit of Gaussians to photographs, in the set-up in which gsplat was timed.

The folder holds a transforms.json with one OpenCV camera, such as the fox of instant-ngp. The
photographs are undistorted, halved and cropped, and every eighth is held out. The fit is by MCMC,
from 100,000 random points up to 300,000. The time is the caller's, for all the steps. It needs
the package opencv-python-headless.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

import bitraster as br
from bitraster._cli.gaussian_results import mean_scores, resident
from bitraster.gaussian_fitting import fit_gaussians, model_from_points

START_COUNT, MAX_COUNT = 100_000, 300_000
RIM = 8  # Undistorting leaves it black.


def load(folder):
    """The cameras are at a median distance of 1 from the origin."""
    listing = json.loads((folder / "transforms.json").read_text())
    frames = [frame for frame in listing["frames"] if (folder / frame["file_path"]).exists()]
    fx, fy, cx, cy = (listing[key] for key in ("fl_x", "fl_y", "cx", "cy"))
    distortion = [listing[key] for key in ("k1", "k2", "p1", "p2")]
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])

    def prepared(frame):
        image = cv2.imread(str(folder / frame["file_path"]))
        image = cv2.undistort(image, matrix, np.array(distortion))
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return image[RIM:-RIM, RIM:-RIM, ::-1]

    color = np.stack([prepared(frame) for frame in frames])
    to_world = np.array([frame["transform_matrix"] for frame in frames]) * [1, -1, -1, 1]
    to_world[:, :3, 3] /= np.median(np.linalg.norm(to_world[:, :3, 3], axis=1))
    camera = br.Camera(
        height=color.shape[1],
        width=color.shape[2],
        intrinsics=np.float32([fx / 2, fy / 2, cx / 2 - RIM, cy / 2 - RIM]),
        pose=np.float32(np.linalg.inv(to_world)),
    )
    return br.Photographs(camera, color, None, tuple(frame["file_path"] for frame in frames))


def time_fit(renderer, photos, arguments, seed):
    seen, held_out = photos.hold_out(8)
    random = np.random.default_rng(seed)
    points, colors = random.uniform(-1, 1, (START_COUNT, 3)), random.random((START_COUNT, 3))
    start = model_from_points(renderer, points, colors)
    shape = fit_gaussians(
        renderer, seen, steps=arguments.steps, max_count=MAX_COUNT, start=start, extent=1, seed=seed
    )
    with renderer.optimize(shape.problem, steps=arguments.steps) as fit:
        began = time.perf_counter()
        *_, last = fit
        seconds = time.perf_counter() - began
        model, checkpoint = shape.model(fit.parameters()), fit.checkpoint()
    psnr, ssim = mean_scores(renderer, resident(model), held_out, shape)
    print(
        f"seed {seed}: {seconds:.1f} s, {psnr:.2f} dB, SSIM {ssim:.3f}, "
        f"{len(model.means)} Gaussians, {last.fingerprint}",
        flush=True,
    )
    if arguments.profile:
        profiled = renderer.with_options(profile=True)
        with profiled.optimize(shape.problem, steps=last.number + 1, resume=checkpoint) as fit:
            list(fit)
            kernels = Counter()
            for kernel in fit.report.kernels:
                kernels[kernel.name] += 1e3 * kernel.seconds
        print("   ", ", ".join(f"{name} {ms:.3f}" for name, ms in kernels.most_common()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=7000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 0], help="one for each run")
    parser.add_argument("--profile", action="store_true", help="also list a last step's kernels")
    arguments = parser.parse_args()
    photos = load(arguments.folder)
    with br.local(flags=["--profile_every=0"]) as renderer:
        for seed in arguments.seeds:
            time_fit(renderer, photos, arguments, seed)


if __name__ == "__main__":
    main()
