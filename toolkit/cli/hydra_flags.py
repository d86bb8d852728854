"""Hydra's own flags, which show the config in place of running it."""

import argparse
import functools
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress

from toolkit.cli.completion import completions
from toolkit.config.compose import Composer
from toolkit.config.hydra_app import HydraApp
from toolkit.config.overrides import parse
from toolkit.errors import UnusedKeyError, UserError, redacted


def wanted(flags: argparse.Namespace) -> bool:
    """Whether the flags ask to be shown something, in place of a run."""
    return bool(flags.cfg or flags.info or flags.shell_completion or flags.hydra_help)


def show(parser: argparse.ArgumentParser, flags: argparse.Namespace, composer: Composer) -> None:
    """Print what --cfg, --info, --hydra-help or --shell-completion asks for."""
    if flags.multirun:
        raise UserError("--cfg and --info show one run. Leave -m out, and give each key one value.")
    if flags.cfg or flags.info:
        defaults = _defaults(flags.overrides, composer)
        composer = Composer(composer.primary, composer.config_dir, defaults, composer.trust_code)
    with HydraApp.of(composer) as hydra:
        if flags.cfg:
            with _without_credentials():
                _show_config(hydra, flags, composer)
        elif flags.info:
            with _without_credentials():
                hydra.show_info(flags.info, composer.primary, flags.overrides)
        elif flags.hydra_help:
            hydra.hydra_help(None, parser, flags)
        else:
            _complete(hydra, composer, flags.overrides)


def _show_config(hydra: HydraApp, flags: argparse.Namespace, composer: Composer) -> None:
    draft = composer.draft([parse(line) for line in flags.overrides], composer.shown_defaults)
    if flags.resolve:
        draft.resolved()  # Hydra would report a bad interpolation with a traceback.
    if flags.package not in (None, "_global_"):
        hydra.require_package(draft, flags.cfg, flags.package)
    hydra.show_cfg(composer.primary, flags.overrides, flags.cfg, flags.package, flags.resolve)


@contextmanager
def _without_credentials() -> Iterator[None]:
    with redirect_stdout(io.StringIO()) as said:
        yield
    print(redacted(said.getvalue()), end="")


def _defaults(lines: list[str], composer: Composer) -> dict[str, str]:
    """The choices that follow from the data. A config that is not complete is still shown."""
    from toolkit.runner.resolve import Resolver

    overrides = [parse(line) for line in lines]
    composer.draft(overrides)
    resolver = Resolver(composer)
    try:
        resolver.resolve(overrides)
    except UnusedKeyError:
        raise
    except UserError:
        pass
    with suppress(UserError):
        return resolver.defaults(overrides)
    return {}


def _complete(hydra: HydraApp, composer: Composer, lines: list[str]) -> None:
    ask = functools.partial(hydra.shell_completion, composer.primary, lines)
    try:
        if any(line.startswith("query=") for line in lines):
            between = "\n" if "query=fish" in lines else " "
            print(between.join(completions(os.environ.get("COMP_LINE", ""), composer, ask)))
        else:
            ask()
    except ValueError as error:
        raise UserError("expected install=bash, install=zsh or install=fish.", "-sc") from error
