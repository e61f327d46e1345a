"""This package is the command line. It registers every command, and turns errors into messages.

Each command imports the heavy modules inside its function, so that --help stays quick.
"""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from preproc_gen import __version__
from preproc_gen.cli import (
    audit,
    bench,
    compare,
    deploy,
    doctor,
    evaluate,
    generate,
    infer,
    presets,
    preview,
    regenerate,
    remove,
    serve,
    status,
    tune,
    verify,
)
from preproc_gen.cli.unused_flags import warn_of_unused_flags
from preproc_gen.protocol.errors import InputError, InputWarning, PreprocGenError, SetupError


@contextmanager
def _printing_warnings_once() -> Iterator[None]:
    """Print each distinct InputWarning once, without Python's file name and line number."""
    printed: set[str] = set()
    default_show = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *location: Any) -> None:
        if category is not InputWarning:
            default_show(message, category, *location)
        elif str(message) not in printed:
            printed.add(str(message))
            click.echo(f"Warning: {message}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        yield


class _Commands(click.Group):
    """Runs a command, and ends an expected error with a message and an exit status."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """Find the command as click does, and warn about its flags that have no effect."""
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            warn_of_unused_flags(command, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and report an expected error without a traceback."""
        try:
            with _printing_warnings_once():
                return super().invoke(ctx)
        except PreprocGenError as error:
            status, message = error.exit_status, str(error)
        except ModuleNotFoundError as error:
            status = SetupError.exit_status
            message = (
                f"This command needs the module {error.name}, which is not installed. Install "
                "preproc-gen again. DALI is available only on Linux."
            )
        except BrokenPipeError:
            # click ends quietly when a reader such as `head` closes the pipe.
            raise
        except OSError as error:
            # An error about a named file is bad input. Any other lies in the environment.
            status = InputError.exit_status if error.filename else SetupError.exit_status
            message = f"{error.filename or 'The system'}: {error.strerror or error}."
        except KeyboardInterrupt:
            # Shells report a process that a signal ended as 128 plus the signal's number.
            status, message = 128 + signal.SIGINT, "Interrupted."
        click.echo(f"Error: {message}", err=True)
        sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Write, serve and verify exact preprocessing for NVIDIA Triton.

    Exit status: 0 success, 1 a mismatch, 2 bad input, 3 the environment or the server.
    """
    # The spec's limits.megapixels applies, so Pillow's warning about its own limit would mislead.
    warnings.filterwarnings("ignore", message="Image size .* exceeds limit")


def _set_verbosity(_context: click.Context, _option: click.Parameter, verbose: bool) -> None:
    if verbose:
        logging.basicConfig(format="%(message)s")
    # The level is always set, because one process may run several commands.
    logging.getLogger("preproc_gen").setLevel(logging.DEBUG if verbose else logging.NOTSET)


_verbose_option = click.option(
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_set_verbosity,
    help="Explain each choice, and show a local Triton's log.",
)
for module in (
    generate,
    regenerate,
    serve,
    deploy,
    status,
    remove,
    doctor,
    verify,
    compare,
    evaluate,
    infer,
    audit,
    presets,
    preview,
    bench,
    tune,
):
    main.add_command(_verbose_option(module.command))
