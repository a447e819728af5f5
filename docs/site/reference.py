"""Write the reference pages that come from the code. With --check, fail if one of them is out of date."""

import argparse
import ast
import dataclasses
import functools
import inspect
import re
import textwrap
import typing
from pathlib import Path
from typing import Any

import click
import yaml

import caption
import featurize
from caption.cli import main as caption_main
from featurize.cli import main as featurize_main
from featurize.extractors import BUILT_IN, extractor_class

DOCS = Path(__file__).parents[1]
PUBLIC_NAMES = Path(__file__).with_name("public_names.yaml")
NOTICE = "<!-- `make reference` writes this page from the code. -->"
MAX_SIGNATURE_WIDTH = 100
MADE_BY_FUNCTIONS = {"featurize.Store", "caption.Describer", "caption.PretrainedDescriber"}  # and never by users
SHARED_SETTINGS = {"tone_map", "deinterlace"}


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def code(text: str, language: str) -> str:
    return f"```{language}\n{text}\n```"


def page(title: str, introduction: str, sections: list[str]) -> str:
    return "\n\n".join(filter(None, [f"# {title}", NOTICE, introduction, *sections])) + "\n"


# Commands


def option_row(option: click.Option, context: click.Context) -> list[str]:
    names, description = option.get_help_record(context) or ("", "")
    names = names.replace("|", "/")  # a bar would end the table's cell
    return [f"`{names}`", " ".join(description.replace("|", "\\|").split())]


def command_section(program: str, command: click.Command) -> str:
    context = click.Context(command, info_name=f"{program} {command.name}", show_default=True)
    description, _, examples = inspect.cleandoc(command.help or "").partition("\b")
    _, _, example_lines = examples.partition(":\n")
    usage = " ".join([str(context.info_name), *command.collect_usage_pieces(context)])
    options = [option for option in command.params if isinstance(option, click.Option) and not option.hidden]
    parts = [
        f"### {context.info_name}",
        code(usage, "text"),
        description.strip(),
        table(["Option", "Meaning"], [option_row(option, context) for option in options]),
        code(textwrap.dedent(example_lines).strip(), "sh norun"),
    ]
    return "\n\n".join(parts)


def commands_page() -> str:
    sections = []
    for program, group in {"featurize": featurize_main, "caption": caption_main}.items():
        sections.append(f"## {program}")
        sections += [command_section(program, command) for command in group.commands.values()]
    return page("Commands", "Each command prints the same text with `--help`.", sections)


# The Python API


def signature(name: str, function: Any) -> str:
    """As the source spells it, which is the same on every Python."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    parameters = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(definition.args))
    parameters = re.sub(r"(?<=[\w\]])=", " = ", parameters)
    returns = f" -> {ast.unparse(definition.returns)}" if definition.returns and definition.name != "__init__" else ""
    if len(name + parameters + returns) > MAX_SIGNATURE_WIDTH:
        one_on_each_line = re.sub(r", (?=\*|\w+: )", ",\n", parameters)
        parameters = "\n" + textwrap.indent(one_on_each_line, "    ") + ",\n"
    return f"{name}({parameters}){returns}"


def field_lines(kind: type) -> list[str]:
    """A dataclass's fields, with their comments."""
    source = textwrap.dedent(inspect.getsource(kind))
    definition = ast.parse(source).body[0]
    assert isinstance(definition, ast.ClassDef)
    fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
    lines = [source.splitlines()[node.lineno - 1] for node in fields]
    return [line for line in lines if "init=False" not in line]


def declaration(name: str, target: Any) -> str:
    if isinstance(target, property | functools.cached_property):
        return name
    if not inspect.isclass(target):
        return signature(name, target)
    if dataclasses.is_dataclass(target):
        return "\n".join([f"class {name}:", *field_lines(target)])
    if issubclass(target, Exception):
        return f"class {name}({', '.join(base.__name__ for base in target.__bases__)})"
    if "__init__" not in vars(target) or name in MADE_BY_FUNCTIONS:
        return f"class {name}"
    return signature(name, target.__init__)


def api_entry(name: str, target: Any, level: int) -> str:
    parts = ["#" * level + " " + name.replace("__", r"\_\_"), code(declaration(name, target), "python norun")]
    return "\n\n".join([*parts, inspect.getdoc(target) or ""]).strip()


def resolve(name: str) -> Any:
    package, _, attribute = name.partition(".")
    return getattr({"featurize": featurize, "caption": caption}[package], attribute)


def api_sections(name: str, members: list[str]) -> list[str]:
    target = resolve(name)
    sections = [api_entry(name, target, level=3)]
    for member in members:
        sections.append(api_entry(f"{target.__name__}.{member}", inspect.getattr_static(target, member), level=4))
    return sections


def api_page() -> str:
    sections = []
    for title, names in yaml.safe_load(PUBLIC_NAMES.read_text("utf-8")).items():
        sections.append(f"## {title}")
        for name, members in names.items():
            sections += api_sections(name, members or [])
    introduction = (
        "The names on this page keep working in later releases, as do the commands, their options and their JSON.\n"
        "Everything else may change. [From Python](python.md) shows them in use."
    )
    return page("Python API", introduction, sections)


# Extractors


def setting_row(name: str, field: Any) -> list[str]:
    choices = [arg for arg in typing.get_args(field.annotation) if isinstance(arg, str)]
    if field.is_required():
        default = "required"
    elif field.default is None:
        default = ""
    else:
        default = f"`{yaml.safe_dump(field.default, default_flow_style=True).splitlines()[0]}`"
    return [f"`{name}`", default, ", ".join(f"`{choice}`" for choice in choices)]


def extractor_section(name: str) -> str:
    kind = extractor_class(name)
    rows = [setting_row(key, field) for key, field in kind.model_fields.items() if key not in SHARED_SETTINGS]
    settings = table(["Setting", "Default", "Choices"], rows) if rows else "It has no settings of its own."
    return "\n\n".join([f"## {name}", inspect.getdoc(kind) or "", settings])


def extractors_page() -> str:
    introduction = (
        "These are the built-in extractors, with the settings that each takes in a pipeline file. Where a default is\n"
        "blank, the model decides or the setting is off. Every extractor of pictures also takes `tone_map` and\n"
        "`deinterlace`. [Networks](networks.md) explains the settings that several extractors share."
    )
    return page("Extractors", introduction, [extractor_section(name) for name in BUILT_IN])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    pages = {"commands.md": commands_page(), "api.md": api_page(), "extractors.md": extractors_page()}
    for name, text in pages.items():
        if not arguments.check:
            (DOCS / name).write_text(text, "utf-8")
        elif (DOCS / name).read_text("utf-8") != text:
            raise SystemExit(f"docs/{name} is out of date. Run `make reference`.")


if __name__ == "__main__":
    main()
