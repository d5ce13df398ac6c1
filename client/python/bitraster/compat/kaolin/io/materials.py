"""The errors that reading materials may give."""

from __future__ import annotations

from bitraster.compat.kaolin._checks import report_missing

__all__ = ["MaterialError", "MaterialFileError", "MaterialLoadError", "MaterialNotFoundError"]
__getattr__ = report_missing(__name__)


class MaterialError(Exception):
    """A material could not be read."""


class MaterialFileError(MaterialError):
    """A material library could not be opened."""


class MaterialLoadError(MaterialError):
    """A statement in a material library, or an image that it names, could not be read."""


class MaterialNotFoundError(MaterialError):
    """A face uses a material that no library defines."""
