"""Every released Python name, and every argument of the command, still takes the same calls."""

import ast
import json
import re
import shutil

import pytest

from bitraster.server_process import find_server
from tests.compat.releases import PROGRAMS, ROOT, Client
from tests.compat.snippets import blocks_of

# Only the package makes these, from its own internal types. Their members are public.
INTERNAL_CONSTRUCTORS = {
    f"bitraster.{name}"
    for name in ("Fit", "Frame", "Gradients", "Renderer", "Results", "SceneGradients")
}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def imports_of(release):
    """The modules that its examples and its manual use, and the names imported from each."""
    sources = [path.read_text() for path in release.tree.glob("examples/*.py")]
    modules, names = set(), set()
    for text in release.pages().values():
        sources += [code for language, code in blocks_of(text) if language == "python"]
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module)
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    for text in release.pages().values():
        names |= {*re.findall(r"`(bitraster(?:\.[a-z_]+)+)[`(]", text)}
    for path in release.tree.glob("client/python/bitraster/**/*.py"):
        if re.search(r"^__all__\b", path.read_text(), re.MULTILINE):
            parts = path.relative_to(release.tree / "client/python").with_suffix("").parts
            if not any(part.startswith("_") for part in parts if part != "__init__"):
                modules.add(".".join(parts).removesuffix(".__init__"))
    return [sorted(n for n in found if n.startswith("bitraster")) for found in (modules, names)]


def describe(client, mode, names):
    return json.loads(client.python(PROGRAMS / "describe_python.py", mode, *names))


def signature_breaks(old, new):
    """Parameters may be added if they are optional and displace none. Defaults may be added."""
    current = {name: (i, kind, default) for i, (name, kind, default) in enumerate(new)}
    for i, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in [new_kind for _, new_kind, _ in new]:
                yield f"no longer takes *{name}"
        elif name not in current:
            yield f"lost the parameter {name}"
        else:
            position, new_kind, new_default = current[name]
            if new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
                yield f"made {name} {new_kind}"
            elif kind in POSITIONAL and position != i:
                yield f"moved the parameter {name}"
            if default not in (None, new_default):
                yield f"changed the default of {name} from {default} to {new_default}"
    old_names, old_kinds = {name for name, _, _ in old}, {kind for _, kind, _ in old}
    for name, kind, default in new:
        if name in old_names or kind.startswith("VAR_"):
            continue
        if default is None:
            yield f"needs the new parameter {name}"
        elif kind in POSITIONAL and "VAR_POSITIONAL" in old_kinds:
            yield f"put {name} before its variable arguments"


def api_breaks(released, current):
    for name, old in released.items():
        new = current[name]
        if new is None:
            yield f"{name} is gone"
        elif new["kind"] != old["kind"]:
            yield f"{name} changed from {old['kind']} to {new['kind']}"
        else:
            if old["exported"] and not new["exported"]:
                yield f"{name} left __all__"
            for base in sorted({*old.get("bases", ())} - {*new.get("bases", ())}):
                yield f"{name} is no longer {base}"
            if "parameters" in old and name not in INTERNAL_CONSTRUCTORS:
                found = signature_breaks(old["parameters"], new.get("parameters", []))
                yield from (f"{name} {what}" for what in found)


def command_breaks(released_client, client):
    released, current = (
        json.loads(c.python(PROGRAMS / "describe_command.py")) for c in (released_client, client)
    )
    assert "bitraster fit --resume" in released
    for name, old in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        for setting, was in old.items():
            now = current[name][setting]
            if now != was and not (setting == "choices" and was and {*was} <= {*(now or was)}):
                yield f"{name} changed its {setting} from {was} to {now}"
    for name, new in current.items():
        command = re.sub(r" (-\S+|argument \d+)$", "", name)
        if name not in released and command in released and new.get("required"):
            yield f"{name} is new and required"


@pytest.fixture(scope="session")
def released_api(release, released_client):
    modules, names = imports_of(release)
    api = describe(released_client, "list", modules) | describe(released_client, "find", names)
    assert [name for name, found in api.items() if found is None] == []
    return api


def test_names_and_signatures(released_api, current_client):
    assert list(api_breaks(released_api, describe(current_client, "find", released_api))) == []


def test_arguments_of_the_command(released_client, current_client):
    assert list(command_breaks(released_client, current_client)) == []


def test_changes_are_noticed(release, released_api, released_client, tmp_path):
    shutil.copytree(release.tree / "client/python", tmp_path / "client/python")
    changed = Client(tmp_path, find_server(), tmp_path / "bin")
    for old, new in [
        ("def cube(", "def box("),
        ("def blob(subdivisions", "def blob(levels"),
        ("beta2: float = 0.999", "beta2: float = 0.99"),
        ("def set_weight(", "def reweigh("),
        ('    "Rays",\n', ""),
        ('"--turntable"', '"--spin"'),
    ]:
        (file,) = (path for path in changed.package.rglob("*.py") if old in path.read_text())
        file.write_text(file.read_text().replace(old, new))
    (changed.package / "compat/nvdiffrast.py").unlink()

    breaks = {*api_breaks(released_api, describe(changed, "find", released_api))}
    assert {what for what in breaks if ".nvdiffrast." not in what} == {
        "bitraster.shapes.cube is gone",
        "bitraster.shapes.blob lost the parameter subdivisions",
        "bitraster.Adam changed the default of beta2 from 0.999 to 0.99",
        "bitraster.LargeSteps changed the default of beta2 from 0.999 to 0.99",
        "bitraster.Fit.set_weight is gone",
        "bitraster.Rays left __all__",
        "bitraster.compat.nvdiffrast is gone",
    }
    assert list(command_breaks(released_client, changed)) == [
        "bitraster render --turntable is gone"
    ]


def test_a_client_gets_no_module_from_another_tree(released_client):
    """Today's tree has an engine, which an editable install would offer. A release's has none."""
    assert list(ROOT.glob("client/python/bitraster/_engine*.so"))
    assert describe(released_client, "find", ["bitraster._engine"]) == {"bitraster._engine": None}
