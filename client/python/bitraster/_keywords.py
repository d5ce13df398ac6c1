"""Checks keyword options, and copies their descriptions into the docstrings that need them.

Each option or field is described once, in the `Attributes:` or `Keyword Args:` section of the
class or function that defines it. The decorators here repeat those entries elsewhere, so that
`help` and the reference list everything that a function accepts.
"""

from __future__ import annotations

import difflib
import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Set
from typing import TypeVar

Documented = TypeVar("Documented")

_SECTION = re.compile(r"^(?:Attributes|Keyword Args):\n((?: {4}.*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
_WIDTH = 88


def reject_unknown(options: Mapping[str, object], known: Set[str], context: str = "") -> None:
    """Raises a TypeError that names the first option that is not `known`, and lists the choices."""
    if unknown := [name for name in options if name not in known]:
        name, choices = min(unknown), sorted(known)
        close = difflib.get_close_matches(name, choices, 1, cutoff=0.7)
        hint = f"did you mean {close[0]!r}? Choose" if close else "choose"
        raise TypeError(f"unknown option {name!r}{context}; {hint} from {', '.join(choices)}")


def descriptions_in(source: object) -> dict[str, str]:
    """Returns the text of each field or keyword option that the docstring of `source` describes."""
    sections = _SECTION.findall(inspect.cleandoc(source.__doc__ or ""))
    return {name: text for section in sections for name, text in _ENTRY.findall(section)}


def lists_options(descriptions: Mapping[str, str]) -> Callable[[Documented], Documented]:
    """Returns a decorator that puts a `Keyword Args:` section before a function's `Returns:`."""
    return _inserting("Keyword Args", descriptions, before="Returns")


def inherits_attributes(base: type) -> Callable[[Documented], Documented]:
    """Returns a decorator that starts a class's `Attributes:` section with that of `base`."""
    return _inserting("Attributes", descriptions_in(base), before="Attributes")


def _inserting(
    title: str, descriptions: Mapping[str, str], before: str
) -> Callable[[Documented], Documented]:
    """Adds the entries at the top of the section `title`, which is made if it does not exist."""
    entries = "".join(_format_entry(name, text) for name, text in descriptions.items())

    def decorate(target: Documented) -> Documented:
        if target.__doc__:  # `python -OO` strips docstrings.
            text = inspect.cleandoc(target.__doc__)
            if f"\n{title}:\n" not in text:
                text = text.replace(f"\n{before}:\n", f"\n{title}:\n\n{before}:\n", 1)
            target.__doc__ = text.replace(f"\n{title}:\n", f"\n{title}:\n{entries}", 1)
        return target

    return decorate


def _format_entry(name: str, text: str) -> str:
    line = f"    {name}: {' '.join(text.split())}"
    return textwrap.fill(line, _WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False) + "\n"
