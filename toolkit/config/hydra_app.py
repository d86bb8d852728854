"""Hydra's own command line: its parser, and the application object behind --cfg and --info."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from toolkit.config.compose import Composer
from toolkit.config.draft import Draft
from toolkit.config.hydra_errors import as_user_errors
from toolkit.errors import UserError, suggest


def hydra_parser() -> argparse.ArgumentParser:
    """The parser of every Hydra application, under our name."""
    parser = get_args_parser()
    parser.prog = parser.usage = "toolkit"
    return parser


class HydraApp(Hydra):
    """The object whose methods print what Hydra's flags ask for."""

    @classmethod
    @contextmanager
    def of(cls, composer: Composer) -> Iterator["HydraApp"]:
        """An app that is Hydra's global one for the length of the block."""
        GlobalHydra.instance().initialize(app := cls("toolkit", composer))
        try:
            yield app
        finally:
            GlobalHydra.instance().clear()

    def require_package(self, draft: Draft, part: str, package: str) -> None:
        """Refuse a --package that is not in the `part` of the config which --cfg shows."""
        shown = self.get_sanitized_cfg(draft.as_omegaconf(), part)
        if OmegaConf.select(shown, package, throw_on_resolution_failure=False) is None:
            section = package.partition(".")[0]
            hint = "Leave -p out to see all." if section in shown else suggest(section, shown)
            raise UserError(f"nothing is set at '{package}'. {hint}", "--package")

    def show_cfg(self, *arguments: Any, **options: Any) -> None:
        with as_user_errors():
            super().show_cfg(*arguments, **options)

    def shell_completion(self, config_name: str | None, overrides: list[str]) -> None:
        try:
            super().shell_completion(config_name, overrides)
        except HydraException as error:
            raise UserError(str(error)) from error
