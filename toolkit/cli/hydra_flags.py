"""Hydra's own flags, which show the config in place of running it."""

import argparse
from contextlib import suppress

from hydra._internal.hydra import Hydra
from hydra.core.global_hydra import GlobalHydra

from toolkit.errors import UnknownKeyError, UserError
from toolkit.runner.loader import Loader
from toolkit.runner.overrides import parse


def wanted(flags: argparse.Namespace) -> bool:
    return bool(flags.cfg or flags.info or flags.shell_completion or flags.hydra_help)


def show(parser: argparse.ArgumentParser, flags: argparse.Namespace, loader: Loader) -> None:
    hydra = Hydra("toolkit", loader)
    GlobalHydra.instance().initialize(hydra)
    try:
        if flags.cfg:
            _settle_choices(flags.overrides, loader)
            hydra.show_cfg(loader.primary, flags.overrides, flags.cfg, flags.package, flags.resolve)
        elif flags.info:
            hydra.show_info(flags.info, loader.primary, flags.overrides)
        elif flags.hydra_help:
            hydra.hydra_help(None, parser, flags)
        else:
            _complete(hydra, loader, flags.overrides)
    finally:
        GlobalHydra.instance().clear()


def _settle_choices(lines: list[str], loader: Loader) -> None:
    """Let the data choose the model and the loss. A config that is not complete is still shown."""
    from toolkit.runner.planning import Planner

    try:
        Planner(loader).plan([parse(line) for line in lines if not line.startswith("hydra")])
    except UnknownKeyError:
        raise
    except UserError:
        pass


def _complete(hydra: Hydra, loader: Loader, lines: list[str]) -> None:
    try:
        with suppress(UserError):  # A line that is half typed has no completions.
            hydra.shell_completion(loader.primary, lines)
    except ValueError as error:
        raise UserError("expected install=bash, install=zsh or install=fish.", "-sc") from error
