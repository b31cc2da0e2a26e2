"""The command line. Each public module here defines one `command`, named after the module."""

import atexit
import contextlib
import gc
import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import click

from traincast.errors import InputError, TraincastError
from traincast.masking import Secrets
from traincast.report.printable import printable

INTERRUPTED = 130
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
TYPED_WORDS = "traincast.typed_words"  # the key, in click's `meta`, of what followed the command's name


class _Commands(click.Group):
    """Imports only the command that was asked for, so that the light ones start at once."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        with _one_blas_thread():
            command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def main(self, *arguments: Any, **options: Any) -> Any:
        _open_closed_streams()
        # Modules and traces are many objects that all stay in use, and searching them is a fifth of the time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        try:
            return super().main(*arguments, **options)
        except OSError as error:  # click has already ended quietly if it was a closed pipe
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
            _fail(f"Cannot go on: {cause}.", InputError.exit_code)

    def invoke(self, ctx: click.Context) -> None:
        words = ctx.meta[TYPED_WORDS] = list(ctx.args)
        try:
            super().invoke(ctx)
        except TraincastError as error:
            _fail(Secrets(words).masked(printable(str(error))), error.exit_code)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)


@contextlib.contextmanager
def _one_blas_thread() -> Iterator[None]:
    """As numpy loads, it starts a busy thread for each core. We need none, but the user's commands may."""
    is_ours = _BLAS_THREADS not in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_BLAS_THREADS]


def _open_closed_streams() -> None:
    """Puts the null device in place of a closed standard stream, or the next file opened would become that stream."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, encoding="utf-8", errors="replace"))


def _fail(message: str, exit_code: int) -> NoReturn:
    with contextlib.suppress(OSError):
        click.echo(f"traincast: {printable(message)}", err=True)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and print the exception
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="traincast")
def main() -> None:
    """Plan and diagnose PyTorch training on NVIDIA GPUs, with no GPU."""
