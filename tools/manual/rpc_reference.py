"""Writes the RPC reference: a page for each proto file, from its comments and field options."""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2
from grpc_tools import protoc

from bitraster.v1 import options_pb2

PACKAGE = "bitraster.v1"
# The pages in reading order. A file that is not listed follows them, under its own name.
TITLES = {
    "service": "The service",
    "call": "Call options and reports",
    "error": "Errors",
    "tensor": "Tensors",
    "graph": "Graphs and general operators",
    "camera": "Cameras and transforms",
    "mesh": "Meshes",
    "pbr": "Materials and lights",
    "gaussians": "Gaussians",
    "spheres": "Spheres",
    "tets": "Tetrahedra",
    "volume": "Volumes",
    "distance": "Distances",
    "losses": "Losses",
    "fit": "Fits",
    "options": "Field options",
}
_INDEX = """\
# RPC reference

These pages come from the proto files of the package `bitraster.v1`. [The gRPC API](/api.md) is the
guide to read first. Calls start at [RendererService](#bitraster.v1.RendererService), and
[Operator](#bitraster.v1.Operator) lists everything that a graph can compute.

A string field of an operator holds the name of a tensor. Its entry says whether the operator reads
that tensor (an *input*) or writes it (an *output*), and gives its type and its shape. An output
whose name is empty is not computed.

| In a shape | Means |
|---|---|
| `3` | An axis of that size. |
| A letter, such as `V` | An axis that has one size wherever the operator uses that letter. |
| `B?` | An axis for the views. If an input lacks it, or has size 1 there, all views share it. |
| `_` | An axis of any size. |
| `A...` | Any number of axes, which are the same wherever the operator says `A...`. |
| `...` | Any number of axes. |
| `[]` | A single number. |

"""
_ROLES = {
    options_pb2.float_input: "float32 input",
    options_pb2.index_input: "int32 input",
    options_pb2.float_output: "float32 output",
    options_pb2.index_output: "int32 output",
}
_Field = descriptor_pb2.FieldDescriptorProto
# Where a declaration lies in its file: field numbers and indices, as SourceCodeInfo gives them.
_Location = tuple[int, ...]

# What a comment repeats from the options, for readers of generated code.
_OUTPUT = re.compile(r"^Output(?:, (?:int32 )?|\.$)")
_SHAPES = re.compile(r"^(\[[^]]*\](?: or \[[^]]*\])*)(?:[.,:](?: |$)| (?=indices|rows))")
_DEFAULT = re.compile(r"(?:^|(?<=\.) |, and )\S+ by default\.")


def write(protos: Path, folder: Path) -> None:
    """Writes the index and a page for each file under `protos` into `folder`."""
    files = {Path(file.name).stem: file for file in _compile(protos)}
    names = {name for file in files.values() for name in _linkable_names(file)}
    order = [*(page for page in TITLES if page in files), *sorted(files.keys() - TITLES.keys())]
    folder.mkdir(parents=True)
    contents = "\n".join([":::{toctree}", ":maxdepth: 1", "", *order, ":::"])
    (folder / "index.md").write_text(f"{_INDEX}{contents}\n")
    for page, file in files.items():
        blocks = _Page(file, names).blocks(TITLES.get(page, page.capitalize()))
        (folder / f"{page}.md").write_text("\n\n".join(filter(None, blocks)) + "\n")


def tensor_and_comment(field: Any, comment: str) -> tuple[str, str]:
    """Describes the tensor that a field names, and returns what its comment says beyond that.

    The shape is the option's. Where the option leaves axes open and the comment says which they
    are, or where the comment's sentence cannot do without its shapes, it is the comment's.
    """
    role = next((role for role in _ROLES if field.options.HasExtension(role)), None)
    if role is None:
        return "", comment
    declared = field.options.Extensions[role]
    shapes = [re.sub(r"\*(\w*)", r"\1...", s).replace(",", ", ") for s in declared.split("|")]
    comment = _OUTPUT.sub("", comment)
    if found := _SHAPES.match(comment):
        comment = comment[found.end() :]
        if re.search(r"_|\*(?!\w)", declared):
            shapes = re.findall(r"\[([^]]*)\]", found[1])
    elif comment.startswith("["):
        shapes = []
    description = f"{_ROLES[role]} {' or '.join(f'`[{shape}]`' for shape in shapes)}"
    is_word = re.match(r"[a-z]{2}|a ", comment)  # A symbol, such as t, keeps its case.
    return description.strip(), comment[0].upper() + comment[1:] if is_word else comment


def _compile(protos: Path) -> list[Any]:
    """The files' descriptors, with their comments."""
    well_known = Path(protoc.__file__).with_name("_proto")
    with tempfile.NamedTemporaryFile() as output:
        options = [f"-I{protos}", f"-I{well_known}", "--include_source_info", f"-o{output.name}"]
        if protoc.main(["protoc", *options, *map(str, sorted(protos.rglob("*.proto")))]) != 0:
            raise RuntimeError(f"protoc cannot compile {protos}")
        return list(descriptor_pb2.FileDescriptorSet.FromString(output.read()).file)


def _linkable_names(file: Any) -> list[str]:
    return [item.name for item in (*file.message_type, *file.enum_type)]


def _link(type_name: str) -> str:
    name = type_name.removeprefix(".")
    if not name.startswith(PACKAGE):
        return f"`{name}`"
    return f"[{name.removeprefix(f'{PACKAGE}.')}](#{name})"


def _definition(term: str, text: str) -> str:
    # A definition may not be empty.
    return f"{term}\n: " + (text or "<!-- -->").replace("\n", "\n  ")


class _Page:
    """The Markdown for one proto file. Words that are among `names` become links."""

    def __init__(self, file: Any, names: set[str]) -> None:
        self._file, self._names = file, names
        self._locations = {tuple(x.path): x for x in file.source_code_info.location}

    def blocks(self, title: str) -> Iterator[str]:
        file = self._file
        yield f"# {title}"
        yield f"From `{file.name}`."
        for location in self._locations.values():
            yield from (self._markdown(_unwrap(c)) for c in location.leading_detached_comments)
        kinds: list[tuple[int, Any, Callable[[Any, _Location], Iterator[str]]]] = [
            (file.SERVICE_FIELD_NUMBER, file.service, self._service),
            (file.MESSAGE_TYPE_FIELD_NUMBER, file.message_type, self._message),
            (file.ENUM_TYPE_FIELD_NUMBER, file.enum_type, self._enum),
        ]
        declarations = {
            (number, i): describe(item, (number, i))
            for number, items, describe in kinds
            for i, item in enumerate(items)
        }
        for at in sorted(declarations, key=lambda at: self._locations[at].span[0]):
            yield from declarations[at]
        if file.extension:
            yield self._markdown(self._comment((file.EXTENSION_FIELD_NUMBER,)))
            for i, field in enumerate(file.extension):
                yield self._field(field, (file.EXTENSION_FIELD_NUMBER, i))

    def _heading(self, name: str, at: _Location) -> str:
        return f"({PACKAGE}.{name})=\n## {name}\n\n{self._markdown(self._comment(at), name)}"

    def _service(self, service: Any, at: _Location) -> Iterator[str]:
        yield self._heading(service.name, at)
        for i, method in enumerate(service.method):
            request = "a stream of " * method.client_streaming + _link(method.input_type)
            response = "a stream of " * method.server_streaming + _link(method.output_type)
            yield f"### {method.name}\n\nTakes {request}, and returns {response}."
            yield self._markdown(self._comment((*at, service.METHOD_FIELD_NUMBER, i)))

    def _enum(self, enum: Any, at: _Location, scope: str = "") -> Iterator[str]:
        yield self._heading(scope + enum.name, at)
        for i, value in enumerate(enum.value):
            comment = self._comment((*at, enum.VALUE_FIELD_NUMBER, i))
            yield _definition(f"**`{value.name}`** = {value.number}", self._markdown(comment))

    def _message(self, message: Any, at: _Location, scope: str = "") -> Iterator[str]:
        name = scope + message.name
        yield self._heading(name, at)
        groups: dict[int | None, list[str]] = {None: []}
        for i, field in enumerate(message.field):
            in_oneof = field.HasField("oneof_index") and not field.proto3_optional
            entry = self._field(field, (*at, message.FIELD_FIELD_NUMBER, i))
            groups.setdefault(field.oneof_index if in_oneof else None, []).append(entry)
        for oneof, entries in groups.items():
            if oneof is not None:
                comment = self._comment((*at, message.ONEOF_DECL_FIELD_NUMBER, oneof))
                label = f"`{message.oneof_decl[oneof].name}` is one of the following fields."
                yield f"{label} {self._markdown(comment)}"
            yield from entries
        for i, nested in enumerate(message.nested_type):
            yield from self._message(nested, (*at, message.NESTED_TYPE_FIELD_NUMBER, i), f"{name}.")
        for i, enum in enumerate(message.enum_type):
            yield from self._enum(enum, (*at, message.ENUM_TYPE_FIELD_NUMBER, i), f"{name}.")

    def _field(self, field: Any, at: _Location) -> str:
        kind = (
            _link(field.type_name) if field.type_name else _Field.Type.Name(field.type)[5:].lower()
        )
        if field.label == _Field.LABEL_REPEATED:
            kind = f"repeated {kind}"
        elif field.proto3_optional:
            kind = f"optional {kind}"
        tensor, comment = tensor_and_comment(field, self._comment(at))
        facts = [f"**`{field.name}`**", kind, tensor]
        if field.options.HasExtension(options_pb2.axis):
            facts.append(f"sets `{field.options.Extensions[options_pb2.axis]}`")
        if field.options.HasExtension(options_pb2.default_value):
            facts.append(f"default {field.options.Extensions[options_pb2.default_value]:g}")
            comment = _DEFAULT.sub(lambda found: "." * found[0].startswith(","), comment)
        facts.append(f"field {field.number}")
        return _definition(" · ".join(filter(None, facts)), self._markdown(comment))

    def _comment(self, at: _Location) -> str:
        return _unwrap(self._locations[at].leading_comments)

    def _markdown(self, comment: str, own_name: str = "") -> str:
        """Escapes a comment's text, links its names, and makes its indented paragraphs code."""

        def convert(found: re.Match[str]) -> str:
            token = found[0]
            if found["code"]:
                return token
            if found["shape"]:
                return f"`{token}`"
            if not found["word"]:
                return f"\\{token}"
            # At the start of a sentence, a plain word such as "Normals" is no name.
            starts_sentence = re.search(r"(^|\. )$", found.string[: found.start()])
            is_name = token in self._names and not (starts_sentence and token.istitle())
            return _link(f"{PACKAGE}.{token}") if is_name and token != own_name else token

        tokens = r"(?P<code>`[^`]*`)|(?P<shape>(?<!\w)\[[^]]*\])|(?P<word>\b[A-Z]\w+)|[][*_<>#\\]"
        return "\n\n".join(
            f"```text\n{part}\n```" if part.startswith(" ") else re.sub(tokens, convert, part)
            for part in comment.split("\n\n")
        )


def _unwrap(comment: str) -> str:
    """Joins the lines of each paragraph, except of one that is indented."""
    paragraphs = re.sub(r"(?m)^ ", "", comment).strip("\n").split("\n\n")
    return "\n\n".join(p if p.startswith(" ") else p.replace("\n", " ") for p in paragraphs)
