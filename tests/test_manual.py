"""The manual's commands print what it shows, its links resolve, and the reference is complete."""

import inspect
import re
import runpy
import shlex
import typing
from pathlib import Path
from types import SimpleNamespace

import pytest

from bridges.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
COMMANDS = re.findall(r"^\$ nfg (.*)\n((?:(?!\$|```).*\n)*)", TEXT, re.MULTILINE)


@pytest.fixture(scope="module")
def reference():
    return SimpleNamespace(**runpy.run_path(ROOT / "docs" / "reference.py"))


@pytest.mark.parametrize(("command", "output"), COMMANDS, ids=[command for command, _ in COMMANDS])
def test_command_prints_the_documented_output(command, output, capsys):
    assert main(shlex.split(command)) == 0
    assert capsys.readouterr().out == output


def test_reference_is_current(reference):
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.render_page()
    assert is_current, "docs/reference.md is stale; run: python docs/reference.py"


def test_public_functions_have_complete_docstrings_and_return_types(reference):
    modules, problems = reference.list_public_modules(), []
    members = (x for module in modules for x in reference.list_public_members(module).values())
    for function in filter(inspect.isfunction, map(inspect.unwrap, members)):
        definition = reference.find_definition(function)
        sections = {section.kind.value: section.value for section in definition.docstring.parsed}
        documented = {item.name.lstrip("*") for item in sections.get("parameters", ())}
        missing = {parameter.name for parameter in definition.parameters} - documented
        missing |= {"returns", "raises", "examples"} - sections.keys()
        returns = vars(inspect.getmodule(function)).get(str(definition.returns))
        if getattr(returns, "__value__", returns) is typing.Any:
            missing.add("a return type other than Any")
        problems += [f"{definition.path} lacks {name}" for name in sorted(missing)]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    for name, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
            assert anchor in anchors, (name, anchor)


def test_readme_gives_the_test_command_that_ci_runs():
    [command] = re.findall(r"^python3 .*pytest.*", TEXT, re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text()
