"""This script writes the reference pages that follow from the code. See scripts/reference."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from pathlib import Path

import click

import preproc_gen
from preproc_gen import client
from preproc_gen.cli import main

NOTICE = "<!-- Written by scripts/reference. Change the code, and run that. -->"


def _command_section(name: str, command: click.Command) -> Iterator[str]:
    context = click.Context(command, info_name=name)
    yield f"## `{name}`"
    yield inspect.cleandoc(command.help or "").replace("\b\n", "")
    yield f"```text\npreproc-gen {name} {' '.join(command.collect_usage_pieces(context))}\n```"
    rows = []
    for option in command.params:
        if isinstance(option, click.Option) and "--verbose" not in option.opts:
            flag, meaning = option.get_help_record(context)
            meaning = " ".join(meaning.split()).replace("<", "&lt;")
            rows.append(f"| `{flag.replace('|', ' / ')}` | {meaning} |")
    if rows:
        yield "\n".join(["| Flag | Meaning |", "|---|---|", *rows])


def commands() -> Iterator[str]:
    """Yield the paragraphs of the command reference."""
    yield from ("# Commands", NOTICE, inspect.cleandoc(main.help or "").partition("\n\n")[2])
    yield "Every command takes `--verbose`, which logs each step and a local Triton's own output."
    for name, command in main.commands.items():
        yield from _command_section(name, command)


def _signature(name: str, function: Callable) -> str:
    """Return a call as a code block, without annotations, which differ between Python versions."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    prefix = "await " if inspect.iscoroutinefunction(function) else ""
    call = textwrap.fill(
        f"{prefix}{name}{inspect.Signature(parameters)}", 96, subsequent_indent="    "
    )
    return f"```text\n{call}\n```"


def _docstring(member: object) -> Iterator[str]:
    """Convert a Google-style docstring to Markdown paragraphs."""
    for paragraph in (inspect.getdoc(member) or "").split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        body = textwrap.dedent(body)
        if title == "Example":
            yield f"```python\n{body}\n```"
        elif title == "Returns":
            yield f"**Returns:** {' '.join(body.split())}"
        elif title in _TABLE_HEADERS:
            rows = [f"| {_TABLE_HEADERS[title]} |", "|---|---|"]
            # An entry's further lines are indented.
            for entry in re.split(r"\n(?! )", body):
                name, _, meaning = entry.partition(": ")
                rows.append(f"| `{name}` | {' '.join(meaning.split())} |")
            yield "\n".join(rows)
        else:
            yield paragraph


_TABLE_HEADERS = {
    "Args": "Argument | Meaning",
    "Attributes": "Attribute | Meaning",
    "Raises": "Raises | When",
}


def _class_section(name: str, cls: type) -> Iterator[str]:
    yield f"## `{name}`"
    is_error = issubclass(cls, BaseException)
    if not is_error and not is_dataclass(cls):
        yield _signature(name, cls.__init__)
    yield from _docstring(cls)
    if is_error:
        yield f"It is a subclass of `{cls.__bases__[0].__name__}`."
        return
    # AsyncClient has the members of Client, so only its own docstring is shown.
    owners = [] if cls is client.AsyncClient else cls.__mro__
    for member_name in dict.fromkeys(key for owner in owners for key in vars(owner)):
        member = getattr(cls, member_name, None)
        if member_name.startswith("_") or not (callable(member) or hasattr(member, "__get__")):
            continue
        yield f"### `{name}.{member_name}`"
        if callable(member):
            yield _signature(member_name, member)
        yield from _docstring(member)


def python() -> Iterator[str]:
    """Yield the paragraphs of the Python reference."""
    yield from ("# Python", NOTICE)
    yield "`generate` is in `preproc_gen`. Every other name is in `preproc_gen.client`."
    members = {"generate": preproc_gen.generate, "Client": client.Client}
    members |= {name: getattr(client, name) for name in sorted(client.__all__)}
    for name, member in members.items():
        if inspect.isclass(member):
            yield from _class_section(name, member)
        else:
            yield from (f"## `{name}`", _signature(name, member), *_docstring(member))


PAGES = {
    Path(__file__).with_name(f"{paragraphs.__name__}.md"): "\n\n".join(paragraphs()) + "\n"
    for paragraphs in (commands, python)
}

if __name__ == "__main__":
    for path, text in PAGES.items():
        path.write_text(text)
