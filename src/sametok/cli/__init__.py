"""The `sametok` command.

Every command module is imported at start-up, so each imports heavy modules inside its functions.
"""

import gc
import os
from collections.abc import Callable
from typing import Annotated

import typer

from sametok.cli.chat import run_chat
from sametok.cli.check import run_check
from sametok.cli.convert import run_convert
from sametok.cli.decode import run_decode
from sametok.cli.encode import run_encode
from sametok.cli.exit_codes import exit_on_exception, install_termination_handlers
from sametok.cli.fix import run_fix
from sametok.cli.generate import run_generate
from sametok.cli.grammar import run_grammar
from sametok.cli.lock import run_lock
from sametok.cli.rule import run_rule
from sametok.cli.show import run_show
from sametok.cli.streams import STDERR_DESCRIPTOR, configure_output_encoding, suppress_native_stderr
from sametok.cli.switch import run_switch

# In the order of `sametok --help`. The docstring of each function is the help text of its command.
COMMANDS: dict[str, Callable[..., None]] = {
    "check": run_check,
    "fix": run_fix,
    "lock": run_lock,
    "convert": run_convert,
    "show": run_show,
    "encode": run_encode,
    "decode": run_decode,
    "chat": run_chat,
    "switch": run_switch,
    "grammar": run_grammar,
    "generate": run_generate,
    "rule": run_rule,
}

# Vocabularies are millions of objects without reference cycles, so frequent collections only cost time.
_GC_ALLOCATION_THRESHOLD = 100_000


def main() -> None:
    """Run the command in `sys.argv`, and report any failure as one line and an exit code."""
    configure_output_encoding()
    if not os.isatty(STDERR_DESCRIPTOR):
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    suppress_native_stderr()
    install_termination_handlers()
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    try:
        try:
            build_app()(prog_name="sametok")
        finally:
            print(end="", flush=True)  # a write error is raised here, not during interpreter shutdown
    except BaseException as error:  # noqa: BLE001 (a Rust panic is not an Exception)
        exit_on_exception(error)


def build_app() -> typer.Typer:
    """Return the Typer application with every entry of `COMMANDS` registered."""
    app = typer.Typer(
        callback=_declare_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, function in COMMANDS.items():
        app.command(name)(function)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"sametok {version('sametok')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    """Find and fix tokenizer disagreements between a model's files and its runtimes.

    Start with: sametok check MODEL
    """
