"""The runs of `bitraster fit` that are recorded half finished, and what they must end with."""

import hashlib
import re

from PIL import Image

# In a release's recorded folder. The half-finished fit of each is beside it, in NAME-fit.
TARGETS = {"mesh": "mesh.ply", "photos": "photos"}
OPTIONS = ["--steps=6", "--size=16", "--views=10", "--subdivisions=1"]
INTERRUPTED_STEP = 3


def finish(client, target, folder, *options):
    """Runs the command to its end, and describes what it wrote."""
    printed = client.run("bitraster", "fit", target, "-o", folder, *OPTIONS, *options)
    with Image.open(folder / "fit.gif") as animation:
        return {
            "end": re.search(r"step \d+, fingerprint \w+", printed)[0],
            "mesh.ply": hashlib.sha256((folder / "mesh.ply").read_bytes()).hexdigest(),
            "frames": animation.n_frames,  # Those before the break come from history.npz.
        }
