"""Describes the Python API of the package that it imports, as JSON by dotted name.

    describe_python.py list MODULE...    everything public in those modules
    describe_python.py find NAME...      those names, wherever they are defined

It looks at live objects, so that a name counts as kept however it is re-exported.
"""

import contextlib
import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import sys

SPECIAL_METHODS = {
    *("__call__", "__contains__", "__enter__", "__exit__"),
    *("__getattr__", "__getitem__", "__iter__", "__len__"),
}


def is_ours(item):
    return str(getattr(item, "__module__", "")).partition(".")[0] == "bitraster"


def members_of(cls):
    """Methods, properties, fields, and the attributes that methods set on `self`."""
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base)}
        with contextlib.suppress(OSError):  # A generated class has no source.
            names |= {*re.findall(r"\bself\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(base))}
    return sorted(name for name in names if not name.startswith("_") or name in SPECIAL_METHODS)


def public_names(module):
    """Its `__all__`, or else the functions and classes that it defines."""
    return getattr(module, "__all__", None) or [
        name
        for name, item in vars(module).items()
        if not name.startswith("_") and getattr(item, "__module__", None) == module.__name__
    ]


def names_under(name, item):
    yield name
    if inspect.ismodule(item):
        for child in public_names(item):
            yield from names_under(f"{name}.{child}", getattr(item, child))
    elif inspect.isclass(item) and is_ours(item):
        yield from (f"{name}.{member}" for member in members_of(item))


def parameters_of(function, owner=None):
    """Each one's name, kind and default. Where `owner` is a class, a dataclass's factory is run."""
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    made = {f.name: f.default_factory() for f in fields if callable(f.default_factory)}
    return [
        [p.name, p.kind.name, None if p.default is p.empty else plain(made.get(p.name, p.default))]
        for p in inspect.signature(function).parameters.values()
    ]


def plain(default):
    """A default's text, without what may differ between equal defaults."""
    if dataclasses.is_dataclass(default):  # Its fields' defaults are described with its class.
        changed = (f for f in dataclasses.fields(default) if getattr(default, f.name) != f.default)
        return f"{type(default).__name__}({ {f.name: getattr(default, f.name) for f in changed} })"
    return re.sub(r" at 0x\w+", "", repr(default))


def describe(name):
    """None if there is no such name."""
    parent_name, _, last = name.rpartition(".")
    try:
        parent = pkgutil.resolve_name(parent_name) if parent_name else None
        if inspect.isclass(parent):
            if last not in members_of(parent):
                return None
            item = getattr(parent, last, None)
        else:
            item = (
                pkgutil.resolve_name(name) if not hasattr(parent, last) else getattr(parent, last)
            )
    except (ImportError, AttributeError):
        return None
    found = {"kind": "attribute", "exported": last in getattr(parent, "__all__", ())}
    if inspect.ismodule(item):
        found["kind"] = "module"
    elif inspect.isclass(item) and is_ours(item):
        bases = [base.__name__ for base in item.__mro__[1:] if not base.__name__.startswith("_")]
        found |= {"kind": "class", "bases": bases}
        if dataclasses.is_dataclass(item):
            found["bases"].append("a dataclass")
        with contextlib.suppress(ValueError):  # A built-in constructor has no signature.
            found["parameters"] = parameters_of(item, item)
    elif callable(item) and is_ours(item):
        found |= {"kind": "function", "parameters": parameters_of(item)}
    return found


if __name__ == "__main__":
    mode, *names = sys.argv[1:]
    if mode == "list":
        names = [n for name in names for n in names_under(name, importlib.import_module(name))]
    print(json.dumps({name: describe(name) for name in names}))
