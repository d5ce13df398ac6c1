"""Copies the written pages into Sphinx's source folder, and points their links at the site.

On a git host a page can link to any file of the repository. On the site, a link to the protos or
to the Python package leads to its reference, and any other file or folder gets a page that shows
it. A link to something that does not exist is left alone, for Sphinx to report.
"""

import os
import re
import shutil
from pathlib import Path

PYTHON_REFERENCE = Path("reference/python")
RPC_REFERENCE = Path("reference/rpc")

_PROTOS = Path("proto/bitraster/v1")
_REFERENCE_OF = {
    Path("README.md"): Path("index.md"),
    Path("client/python/bitraster"): PYTHON_REFERENCE / "index.rst",
    _PROTOS: RPC_REFERENCE / "index.md",
}
_LANGUAGES = {
    **dict.fromkeys([".cc", ".cu", ".h"], "cpp"),
    **dict.fromkeys([".yaml", ".yml"], "yaml"),
    ".go": "go",
    ".json": "json",
    ".py": "python",
}
# Code is matched too, so that what looks like a link within it is skipped.
_CODE_OR_LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?P<path>[^)#:\s]+)(?=[#)])", re.DOTALL)


def write(root: Path, source: Path) -> None:
    """Fills `source` with the README and the folder docs/ of the repository at `root`."""
    shutil.copytree(root / "docs", source)
    for page in [root / "README.md", *root.glob("docs/**/*.md")]:
        is_readme = page.parent == root
        copy = source / page.relative_to(root if is_readme else root / "docs")
        copy.write_text(_with_site_links(page, copy, root, source))


def _with_site_links(page: Path, copy: Path, root: Path, source: Path) -> str:
    def relink(match: re.Match[str]) -> str:
        if match["path"] is None:
            return match[0]
        target = (page.parent / match["path"]).resolve()
        if not (target.exists() and target.is_relative_to(root)):
            return match[0]
        on_site = source / _place_on_site(target.relative_to(root), root, source)
        return f"]({os.path.relpath(on_site, copy.parent)}"

    return _CODE_OR_LINK.sub(relink, page.read_text())


def _place_on_site(path: Path, root: Path, source: Path) -> Path:
    """Where the repository's `path` is shown, within `source`. Writes its page if it needs one."""
    if path in _REFERENCE_OF:
        return _REFERENCE_OF[path]
    if path.is_relative_to("docs"):
        return path.relative_to("docs")
    if path.parent == _PROTOS:
        return RPC_REFERENCE / f"{path.stem}.md"
    page = Path("source", f"{path}.md")
    (source / page).parent.mkdir(parents=True, exist_ok=True)
    (source / page).write_text(
        f"---\norphan: true\nnosearch: true\n---\n\n# `{path.name}`\n\n{_listing(path, root)}"
    )
    return page


def _listing(path: Path, root: Path) -> str:
    if (root / path).is_file():
        code = f"`````{_LANGUAGES.get(path.suffix, 'text')}\n{(root / path).read_text()}\n`````"
        return f"This is the repository's file `{path}`.\n\n{code}\n"
    names = sorted(child.name + "/" * child.is_dir() for child in (root / path).iterdir())
    items = "".join(f"- `{name}`\n" for name in names if not name.startswith((".", "__pycache__")))
    return f"The repository's folder `{path}` holds:\n\n{items}"
