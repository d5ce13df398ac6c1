"""`buf breaking`, with the strictest rules, whatever buf.yaml says."""

import json
import shutil

from tests.compat.releases import ROOT, run

RULES = json.dumps({"version": "v2", "breaking": {"use": ["FILE"]}})
FOUND_BREAKS = 100  # buf's exit status.


def buf_breaking(folder, release, **options):
    against = ["--against", release.tree / "proto", "--against-config", RULES]
    return run("buf", "breaking", folder, "--config", RULES, *against, **options)


def test_no_rpc_or_field_changed(release):
    assert buf_breaking(ROOT / "proto", release) == ""


def test_a_renamed_field_is_noticed(release, tmp_path):
    file = shutil.copytree(ROOT / "proto", tmp_path / "proto") / "bitraster/v1/fit.proto"
    file.write_text(file.read_text().replace(" learning_rate =", " rate ="))
    assert '"learning_rate" to "rate"' in buf_breaking(
        tmp_path / "proto", release, status=FOUND_BREAKS
    )
