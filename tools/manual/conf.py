"""Sphinx's settings for the manual."""

from typing import Any

from sphinx.application import Sphinx

project = html_title = "Bitraster"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["README.md"]  # The index includes it.

myst_enable_extensions = ["colon_fence", "deflist"]
myst_heading_anchors = 4
smartquotes = False  # Docstrings and comments quote strings that readers copy.

default_role = "code"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "signature"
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


def hide_internal_constructor(
    app: Sphinx, kind: str, name: str, item: object, *rest: Any
) -> tuple[str, None] | None:
    """Only the package makes these objects, so their constructors' parameters are not shown."""
    classes = {"Fit", "Frame", "Gradients", "Renderer", "Results", "SceneGradients", "Value"}
    if kind == "class" and name.removeprefix("bitraster.") in classes:
        return "", None
    return None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", hide_internal_constructor)
