"""Lists the Python package's public names, and compares each one's docstring with its code."""

import contextlib
import dataclasses
import importlib
import inspect
import pkgutil
import re
import typing

from docstring_parser import ParseError
from docstring_parser.google import DEFAULT_SECTIONS, GoogleParser, Section, SectionType

import bitraster

# These and all that their `__all__` reaches. A module without one offers what it defines.
MODULES = [
    "bitraster",
    "bitraster.compat",
    "bitraster.compat.kaolin",
    "bitraster.compat.nvdiffrast",
    "bitraster.pictures",
    "bitraster.server_process",
    "bitraster.shape_fitting",
    "bitraster.torch",
]
# Those modules offer these too, but do not define them.
REEXPORTS = ["bitraster.compat.install"]
# Only the package makes these, so their constructors are not public.
INTERNAL_CONSTRUCTORS = {
    getattr(bitraster, name)
    for name in ("Fit", "Frame", "Gradients", "Renderer", "Results", "SceneGradients", "Value")
}
SPECIAL_METHODS = {"__call__", "__contains__", "__getitem__", "__iter__", "__len__"}

PARSER = GoogleParser(
    [
        *DEFAULT_SECTIONS,
        Section("Keyword Args", "param", SectionType.MULTIPLE),
        Section("Warns", "raises", SectionType.MULTIPLE),
    ]
)


def is_ours(item):
    return str(getattr(item, "__module__", "")).partition(".")[0] == "bitraster"


def is_property(item):
    return hasattr(item, "__get__") and not inspect.isfunction(item)


def public_items():
    """Every public module, class, function, method and property, by dotted name."""
    items = {}
    for name in MODULES:
        items.update(_items_under(name, importlib.import_module(name)))
    return items | {name: pkgutil.resolve_name(name) for name in REEXPORTS}


def _items_under(name, item):
    if inspect.ismodule(item):
        yield name, item
        defined = [
            key
            for key, value in vars(item).items()
            if not key.startswith("_") and getattr(value, "__module__", None) == item.__name__
        ]
        for key in getattr(item, "__all__", defined):
            yield from _items_under(f"{name}.{key}", getattr(item, key))
    elif inspect.isclass(item):
        yield name, item
        yield from ((f"{name}.{key}", member) for key, member in _members(item).items())
    elif callable(item) and is_ours(item):
        yield name, item


def _members(cls):
    """Its methods and properties. An override without a docstring has that of its base."""
    members = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        for key, member in vars(base).items():
            member = getattr(member, "__func__", member)
            is_public = not key.startswith("_") or key in SPECIAL_METHODS
            is_code = hasattr(member, "__get__") and key not in getattr(cls, "_fields", ())
            if is_public and is_code and (member.__doc__ or key not in members):
                members[key] = member
    return members


def attributes_of(cls):
    """The public fields and class constants of a class, and what its methods set on `self`."""
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names |= {*inspect.get_annotations(base)}
        names |= {key for key, value in vars(base).items() if not hasattr(value, "__get__")}
        for method in filter(inspect.isfunction, vars(base).values()):
            with contextlib.suppress(OSError):  # A generated method has no source.
                names |= {*re.findall(r"\bself\.(\w+)(?:: [^=\n]+)? = ", inspect.getsource(method))}
    return {name for name in names if not name.startswith("_")} - _members(cls).keys()


def options_of(function):
    """The keys of the TypedDict that a function's `**options` unpacks, if it has one."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            hint = parameter.annotation
            hint = eval(hint, function.__globals__) if isinstance(hint, str) else hint
            if typing.get_origin(hint) is typing.Unpack:
                return {*typing.get_args(hint)[0].__annotations__}
    return set()


def arguments_of(function):
    return ({*inspect.signature(function).parameters} - {"self", "cls"}) | options_of(function)


def described(docstring, section):
    """The names that a parsed docstring describes, where `section` is "param" or "attribute"."""
    return [p.arg_name.lstrip("*") for p in docstring.params if p.args[0] == section]


def _mismatches(kind, actual, documented):
    yield from (f"does not describe the {kind} {name}" for name in sorted(actual - {*documented}))
    yield from (f"describes an unknown {kind} {name}" for name in sorted({*documented} - actual))
    twice = {name for name in documented if documented.count(name) > 1}
    yield from (f"describes the {kind} {name} twice" for name in sorted(twice))


def faults_of(item, dynamic_attributes=frozenset()):
    """What is wrong with a docstring. `dynamic_attributes` are those that `__getattr__` gives."""
    text = inspect.cleandoc(item.__doc__ or "")
    # Dataclasses and named tuples make up a docstring from their signature.
    if not text or (inspect.isclass(item) and text.startswith(f"{item.__name__}(")):
        yield "has no docstring"
        return
    if inspect.ismodule(item) or is_property(item):
        return
    try:
        docstring = PARSER.parse(text)
    except ParseError as error:
        yield f"cannot be parsed: {error}"
        return
    yield from (f"says nothing of {p.arg_name}" for p in docstring.params if not p.description)
    if inspect.isclass(item):
        yield from _class_faults(item, docstring, dynamic_attributes)
        return
    yield from _mismatches("argument", arguments_of(item), described(docstring, "param"))
    returns_none = inspect.signature(item).return_annotation in (None, "None")
    if returns_none and docstring.returns:
        yield "describes a result, but returns None"
    if not returns_none and not (docstring.returns and docstring.returns.description):
        yield "does not describe its result"


def _class_faults(cls, docstring, dynamic_attributes):
    attributes = attributes_of(cls) | dynamic_attributes
    yield from _mismatches("attribute", attributes, described(docstring, "attribute"))
    # A dataclass's arguments are its attributes. Others' are in the class's docstring or its own.
    arguments, documented = set(), described(docstring, "param")
    is_written_by_hand = is_ours(cls.__init__) and not dataclasses.is_dataclass(cls)
    if is_written_by_hand and cls not in INTERNAL_CONSTRUCTORS:
        arguments = arguments_of(cls.__init__)
        documented += described(PARSER.parse(cls.__init__.__doc__ or ""), "param")
    yield from _mismatches("argument", arguments, documented)
