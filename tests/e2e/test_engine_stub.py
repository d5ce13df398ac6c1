"""_engine.pyi describes the extension that is built."""

import ast
from pathlib import Path

import bitraster as br
from bitraster._transport.embedding import load_engine


def argument_count(function):
    """From the signature that nanobind puts first in a docstring."""
    signature = function.__doc__.splitlines()[0].rpartition(" -> ")[0]
    depth, names = 0, [""]
    for character in signature.partition("(")[2][:-1]:
        depth += (character in "[(") - (character in "])")
        names[-1] += character
        if character == "," and depth == 0:
            names.append("")
    return sum(name.strip(" ,") not in ("", "/") for name in names)


def test_the_stub_has_every_class_and_method():
    stub = ast.parse(Path(br.__file__).with_name("_engine.pyi").read_text())
    described = {
        node.name: {
            method.name: len(method.args.posonlyargs + method.args.args)
            for method in node.body
            if isinstance(method, ast.FunctionDef)
        }
        for node in stub.body
        if isinstance(node, ast.ClassDef)
    }
    built = {
        name: {
            method: argument_count(getattr(cls, method))
            for method, item in vars(cls).items()
            if type(item).__module__ == "nanobind"
        }
        for name, cls in vars(load_engine()).items()
        if isinstance(cls, type)
    }
    assert described == built
