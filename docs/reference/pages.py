"""The two reference pages that follow from the code. `scripts/reference` runs this."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path

import click

import preproc_gen
from preproc_gen import client
from preproc_gen.cli import main

NOTICE = "<!-- Written by scripts/reference. Change the code, and run that. -->"


def _command(name: str, command: click.Command) -> Iterator[str]:
    context = click.Context(command, info_name=name)
    yield f"## `{name}`"
    yield inspect.cleandoc(command.help or "")
    yield f"```text\npreproc-gen {name} {' '.join(command.collect_usage_pieces(context))}\n```"
    rows = ["| Flag | Meaning |", "|---|---|"]
    for option in command.params:
        if isinstance(option, click.Option) and "--verbose" not in option.opts:
            flag, meaning = option.get_help_record(context)
            meaning = " ".join(meaning.split()).replace("<", "&lt;")
            rows.append(f"| `{flag.replace('|', ' / ')}` | {meaning} |")
    if rows[2:]:
        yield "\n".join(rows)


def commands() -> Iterator[str]:
    yield from ("# Commands", NOTICE, inspect.cleandoc(main.help or "").partition("\n\n")[2])
    yield "Every command takes `--verbose`, which logs each step and a local Triton's own output."
    for name, command in main.commands.items():
        yield from _command(name, command)


def _call(name: str, function: Callable) -> str:
    """Without annotations, which differ between versions of Python."""
    own = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    prefix = "await " if inspect.iscoroutinefunction(function) else ""
    return f"{prefix}{name}{inspect.Signature(own)}"


def _class(name: str, kind: type) -> Iterator[str]:
    yield from (f"## `{name}`", inspect.getdoc(kind) or "")
    if issubclass(kind, BaseException):
        yield f"A subclass of `{kind.__bases__[0].__name__}`."
    elif is_dataclass(kind):
        yield f"Fields: {', '.join(f'`{each.name}`' for each in fields(kind) if each.repr)}."
    else:
        yield f"`{_call(name, kind.__init__)}`"
    rows = ["| Member | Meaning |", "|---|---|"]
    for own in (each for each in vars(kind) if each[0] != "_"):
        member = getattr(kind, own)
        if callable(member) or hasattr(member, "__get__"):
            meaning = re.sub(r"\s+", " ", inspect.getdoc(member) or "")
            rows.append(f"| `{_call(own, member) if callable(member) else own}` | {meaning} |")
    if rows[2:]:
        yield "\n".join(rows)


def python() -> Iterator[str]:
    yield from ("# Python", NOTICE)
    yield "`generate` is in `preproc_gen`, and all else in `preproc_gen.client`."
    members = {name: getattr(client, name) for name in sorted(client.__all__)}
    for name, member in (
        {"generate": preproc_gen.generate, "Client": client.Client} | members
    ).items():
        if inspect.isclass(member):
            yield from _class(name, member)
        else:
            yield from (f"## `{name}`", inspect.getdoc(member) or "", f"`{_call(name, member)}`")


PAGES = {
    Path(__file__).with_name(f"{parts.__name__}.md"): "\n\n".join(parts()) + "\n"
    for parts in (commands, python)
}

if __name__ == "__main__":
    for path, text in PAGES.items():
        path.write_text(text)
