"""The manual's code runs, prints what the pages show, and draws the tutorials' pictures."""

import numpy as np
import pytest
from PIL import Image

from tools.manual import ROOT
from tools.manual.code_blocks import TUTORIALS, blocks_of, pictures_of, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The Python in architecture.md is quoted from the source, and does not run by itself. That in
# api.md needs a server and a generated stub, so test_manual_calls.py runs it.
LEFT_OUT = {"architecture.md", "api.md"}
WITH_CODE = [page for page in PAGES if blocks_of(page) and page.name not in LEFT_OUT]


def pixels(path):
    return np.asarray(Image.open(path), int)


def test_the_pages_with_code_are_found():
    assert len(TUTORIALS) >= 3
    assert {*TUTORIALS, ROOT / "README.md", ROOT / "docs/python.md"} <= {*WITH_CODE}
    for page in WITH_CODE:
        assert len(blocks_of(page)) == page.read_text().count("```python")


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.stem)
def test_a_page_shows_what_its_code_does(page, tmp_path):
    assert run(page, tmp_path) == [block.shown or "" for block in blocks_of(page)]
    if page in TUTORIALS:
        assert pictures_of(page)
        for picture in pictures_of(page):
            # PyTorch's optimisers round differently on different processors.
            tolerance = 2 if "import torch" in page.read_text() else 0
            drawn, shown = pixels(tmp_path / picture), pixels(page.parent / picture)
            np.testing.assert_allclose(drawn, shown, rtol=0, atol=tolerance, err_msg=picture)
