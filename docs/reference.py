"""Write reference.md from the docstrings. Run this after changing one: python docs/reference.py"""

import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import griffe

PACKAGES = "nfg", "circuits", "bridges"
RESULT_CLASSES = {"Expression", "Layered", "LoopSeries", "Plan", "Prepared", "TreeMessages"}
"""Classes that only the library constructs."""
PAGE = Path(__file__).with_suffix(".md")
LINE_LENGTH = 98
HEADING = """\
# API reference

Every public name, generated from the docstrings by `python docs/reference.py`. Examples assume that
`nfg`, `NFG`, `circuits`, `bridges`, NumPy as `np`, and the names of their own module are imported.
The [glossary](glossary.md#types) explains the types, and the [conventions](conventions.md) give
scales and orders."""

Kind = griffe.DocstringSectionKind
LIST_TITLES = {
    Kind.parameters: "Args",
    Kind.attributes: "Attributes",
    Kind.returns: "Returns",
    Kind.yields: "Yields",
    Kind.raises: "Raises",
}


@functools.cache
def load_package(name: str) -> griffe.Object | griffe.Alias:
    options = {"returns_multiple_items": False, "returns_named_value": False, "warnings": False}
    search_paths = [PAGE.parents[1]]
    return griffe.load(
        name, search_paths=search_paths, docstring_parser="google", docstring_options=options
    )


def list_public_members(module: ModuleType) -> dict[str, object]:
    return {name: getattr(module, name) for name in sorted(module.__all__, key=str.swapcase)}


def list_public_modules() -> list[ModuleType]:
    packages = map(importlib.import_module, PACKAGES)
    members = (x for package in packages for x in (package, *list_public_members(package).values()))
    return list(filter(inspect.ismodule, members))


def find_definition(value: object) -> griffe.Function | griffe.Class:
    """Return the parsed source of the function or class `value`."""
    package, _, module = value.__module__.partition(".")
    parent = load_package(package)
    for name in filter(None, module.split(".")):  # A function may have the name of its module.
        parent = parent.modules[name]
    return parent[value.__qualname__]


def render_page() -> str:
    modules = list_public_modules()
    contents = ["| Module | Content |", "| --- | --- |"]
    for module in modules:
        name, summary = module.__name__, " ".join(module.__doc__.partition("\n\n")[0].split())
        contents.append(f"| [`{name}`](#{name.replace('.', '')}) | {summary} |")
    blocks = [HEADING, "\n".join(contents)]
    for module in modules:
        blocks.append(f"## {module.__name__}")
        for name, value in list_public_members(module).items():
            if not inspect.ismodule(value):
                blocks.append(f"### {module.__name__}.{name}")
                blocks += (
                    render_object(find_definition(value)) if callable(value) else [f"`{value!r}`"]
                )
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_object(definition: griffe.Function | griffe.Class) -> Iterator[str]:
    if not definition.docstring:
        raise ValueError(f"{definition.path} has no docstring")
    if isinstance(definition, griffe.Function):
        for overload in definition.overloads or [definition]:
            yield render_signature(definition.name, overload)
    elif "__init__" in definition.members and definition.name not in RESULT_CLASSES:
        constructor = definition["__init__"]
        yield render_signature(definition.name, constructor) if constructor.lineno else ""
    yield from render_docstring(definition)
    if isinstance(definition, griffe.Class):
        yield from render_members(definition)


def render_members(definition: griffe.Class) -> Iterator[str]:
    """Yield the documented attributes of a class that its docstring omits, and its methods."""
    members = [x for x in definition.members.values() if x.docstring and x.name[0] != "_"]
    attributes = [x for x in members if isinstance(x, griffe.Attribute)]
    items = (render_item(x.name, x.annotation, x.docstring.value) for x in attributes)
    yield "\n".join(items)
    for method in members:
        if isinstance(method, griffe.Function):
            yield f"#### {definition.name}.{method.name}"
            yield from render_object(method)


def render_signature(name: str, function: griffe.Function) -> str:
    parts, has_star = [], False
    for parameter in function.parameters:
        kind = griffe.ParameterKind
        stars = {kind.var_positional: "*", kind.var_keyword: "**"}.get(parameter.kind, "")
        parts += ["*"] * (parameter.kind is kind.keyword_only and not has_star)
        has_star = has_star or parameter.kind in (kind.keyword_only, kind.var_positional)
        if parameter.name not in ("self", "cls"):
            default = "" if stars or parameter.default is None else f" = {parameter.default}"
            parts.append(f"{stars}{parameter.name}: {parameter.annotation}{default}")
    returns = "" if function.name == "__init__" else f" -> {function.returns}"
    signature = f"{name}({', '.join(parts)}){returns}"
    if len(signature) > LINE_LENGTH:
        signature = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){returns}"])
    return f"```text\n{signature}\n```"


def render_docstring(definition: griffe.Object) -> Iterator[str]:
    for section in definition.docstring.parsed:
        if section.kind is Kind.examples:
            for kind, text in section.value:
                yield f"```python\n{text}\n```" if kind is Kind.examples else wrap_text(text)
        elif section.kind in (Kind.returns, Kind.yields):
            yield wrap_text(f"**{LIST_TITLES[section.kind]}:** ", section.value[0].description)
        elif section.kind in LIST_TITLES:
            yield f"**{LIST_TITLES[section.kind]}:**"
            yield "\n".join(render_list_item(section.kind, item) for item in section.value)
        elif section.kind is Kind.text:
            for block in section.value.split("\n\n"):
                is_code = block.startswith((">>>", " "))
                yield f"```python\n{textwrap.dedent(block)}\n```" if is_code else wrap_text(block)
        else:
            raise ValueError(f"the docstring of {definition.path} has a {section.kind} section")


def render_list_item(kind: griffe.DocstringSectionKind, item: griffe.DocstringElement) -> str:
    if kind is Kind.raises:
        return render_item(str(item.annotation), None, item.description)
    annotation = item.annotation if kind is Kind.attributes else None  # Signatures have the others.
    return render_item(item.name, annotation, item.description)


def render_item(name: str, annotation: object, description: str) -> str:
    prefix = f"- `{name}: {annotation}`: " if annotation else f"- `{name}`: "
    return wrap_text(prefix, description, indent="  ")


def wrap_text(*parts: str, indent: str = "") -> str:
    """Fill a paragraph. The last of `parts` is plain text, which is escaped for Markdown."""
    text = re.sub(r"(`[^`]*`)|\*(?=\S)|(?<=\S)\*|<(?=\w)", lambda x: x[1] or f"\\{x[0]}", parts[-1])
    paragraph = " ".join("".join([*parts[:-1], text]).split())
    return textwrap.fill(paragraph, LINE_LENGTH, subsequent_indent=indent, break_on_hyphens=False)


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
