"""The site's generators, and the mistakes that must fail `make docs`."""

import re

import pytest

import bitraster as br
from bitraster.v1 import graph_pb2

pytest.importorskip("myst_parser", reason="needs Sphinx and MyST")

from tools.manual import ROOT, python_reference, rpc_reference, written_pages
from tools.manual.__main__ import run_sphinx


def build_with(link, folder):
    """Builds a repository of two pages and an example, whose second page holds `link`."""
    root = folder / "repository"
    (root / "docs").mkdir(parents=True)
    (root / "example.py").write_text("print('shown on the site')\n")
    (root / "README.md").write_text("# Front\n\n## Part\n")
    (root / "docs/index.md").write_text(":::{include} README.md\n:::\n\n:::{toctree}\npage\n:::\n")
    (root / "docs/page.md").write_text(f"# Page\n\n{link}\n")
    written_pages.write(root, folder / "source")
    return run_sphinx(folder / "source", folder / "site")


def test_a_linked_file_is_shown_on_the_site(tmp_path):
    links = "[a](../example.py), [b](../README.md#part), [c](#page), `[d](absent.md)`"
    assert build_with(links, tmp_path) == 0
    assert 'href="source/example.py.html"' in (tmp_path / "site/page.html").read_text()
    assert "shown on the site" in (tmp_path / "site/source/example.py.html").read_text()
    assert "bitraster.Mesh" in python_reference.missing_from(tmp_path / "site/objects.inv")


@pytest.mark.parametrize(
    "link",
    [
        "[a](absent.md)",
        "[a](../absent.py)",
        "[a](#absent)",
        "[a](../README.md#absent)",
        "![a](absent.png)",
    ],
)
def test_a_broken_link_fails_the_build(link, tmp_path, capfd):
    assert build_with(link, tmp_path) != 0
    assert "absent" in capfd.readouterr().err


def test_a_new_public_name_must_appear(monkeypatch):
    monkeypatch.setattr(br, "unlisted", print, raising=False)
    monkeypatch.setattr(br, "__all__", [*br.__all__, "unlisted"])
    expected = {"bitraster.unlisted", "bitraster.ops.rasterize", "bitraster.Renderer.render"}
    assert expected <= python_reference.public_names()


@pytest.fixture(scope="module")
def rpc_pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference") / "rpc"
    rpc_reference.write(ROOT / "proto", folder)
    return "".join(page.read_text() for page in folder.iterdir())


def test_each_field_of_each_operator_is_described(rpc_pages):
    sections = dict(re.findall(r"^## (\S+)\n(.*?)(?=^#|\Z)", rpc_pages, re.DOTALL | re.MULTILINE))
    for kind in graph_pb2.Operator.DESCRIPTOR.fields:
        for field in kind.message_type.fields:
            term = f"**`{field.name}`** · "
            assert term in sections[kind.message_type.name]
            if field.type == field.TYPE_STRING:
                pattern = rf"{re.escape(term)}string · (float|int)32 (in|out)put"
                assert re.search(pattern, sections[kind.message_type.name])


def test_what_the_options_say_is_not_repeated(rpc_pages):
    assert not re.search(r"^: Output\b", rpc_pages, re.MULTILINE)
    assert not re.search(r"put `\[.*\n: `\[", rpc_pages)
    assert not re.search(r"· default .*\n: .* by default", rpc_pages)
    assert (
        "string · float32 input `[C]` or `[B?, H, W, C]` · field 6\n: Zero by default." in rpc_pages
    )
    assert "optional float · default 7000 · field 1\n: Kaolin's sigmainv.\n" in rpc_pages
