"""Sphinx's settings for the manual."""

import re
from typing import Any

from sphinx.application import Sphinx

project = html_title = "Bitraster"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["README.md"]  # The index includes it.

myst_enable_extensions = ["colon_fence", "deflist"]
myst_heading_anchors = 4
smartquotes_action = "D"  # Dashes only: readers copy the strings that docstrings quote.

default_role = "code"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "signature"
napoleon_attr_annotations = False  # The signature above has the types.
napoleon_numpy_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
python_maximum_signature_line_length = 80
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
html_domain_indices = False

# Only the package makes these objects, so their constructors' parameters are not shown.
_INTERNAL = {"Fit", "Frame", "Gradients", "Renderer", "Results", "SceneGradients", "Value"}
_EXPANDED_DATA = re.compile(r"[~\w.]*ArrayLike \| [~\w.]*Resident \| [~\w.]*Value")


def _tidy_signature(
    app: Sphinx, kind: str, name: str, item: Any, options: Any, signature: str | None, result: Any
) -> tuple[str | None, Any]:
    if kind == "class" and name.removeprefix("bitraster.") in _INTERNAL:
        return "", None
    if signature:  # Sphinx cannot parse the "<factory>" of a dataclass's default.
        signature = _EXPANDED_DATA.sub("~bitraster.Data", signature).replace("<factory>", "...")
    return signature, result


def _protect_summary(
    app: Sphinx, kind: str, name: str, item: Any, options: Any, lines: list[str]
) -> None:
    """Starts a property with an empty comment, or napoleon takes "Words: more" for a type."""
    if kind in ("attribute", "property") and lines:
        lines[:0] = ["..", ""]


def _skip_tuple_field(
    app: Sphinx, kind: str, name: str, item: Any, skip: bool, options: Any
) -> bool | None:
    """A named tuple's own docstring describes its fields."""
    return str(item.__doc__).startswith("Alias for field number") or None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", _tidy_signature)
    app.connect("autodoc-process-docstring", _protect_summary, priority=0)
    app.connect("autodoc-skip-member", _skip_tuple_field)
