"""`toolkit lr-find`: the learning-rate range test."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from toolkit.build.overview import RAMP
from toolkit.build.spec import RunSpec
from toolkit.build.validate import validate
from toolkit.cli.arguments import Parser, parse_flags
from toolkit.cli.terminal import Terminal
from toolkit.config.compose import Composer
from toolkit.config.overrides import Override, parse
from toolkit.errors import UserError, shortened
from toolkit.runner.resolve import Resolver
from toolkit.runner.run import Run
from toolkit.settings import Config, Positive, conform
from toolkit.storage import Result, RunFolder
from toolkit.tracking.plots.files import plot_files
from toolkit.tracking.uploader import Uploader
from toolkit.train.diagnostics.range_test import range_test

_DECIDED_HERE = ("scheduler", "trainer.epochs", "trainer.steps")
_FEWEST_STEPS = 20


def main(arguments: Sequence[str]) -> int:
    parser = Parser("lr-find", "Raise the learning rate until the loss climbs, and suggest a rate.")
    parser.words("config overrides, as for training")
    parser.number("--min-lr", 1e-6, "the learning rate of the first step")
    parser.number("--max-lr", 100.0, "the learning rate of the last step")
    parser.number("--steps", 200, "the number of steps from --min-lr to --max-lr")
    parser.composing()
    flags = parse_flags(parser, arguments)
    resolver = Resolver(Composer(config_dir=flags.config_dir, trust_code=flags.trust_code))
    spec = resolver.resolve(_overrides(flags))
    inputs = resolver.inputs.load(spec)
    spec = validate(_ramped(spec, flags), inputs)[0]
    command = f"lr-find --min-lr={flags.min_lr:g} --max-lr={flags.max_lr:g} --steps={flags.steps}"
    with Uploader() as uploader, Terminal(uploader) as terminal:
        result = Run(spec, inputs, terminal, uploader, range_test).start(command)
        terminal.clear()
        terminal.rows(_findings(result))
        plot_files(RunFolder(result.path))
        terminal.finish(result.path)
    return 0 if "suggested_lr" in result.metrics else 1


def _overrides(flags: argparse.Namespace) -> list[Override]:
    """The overrides, once they and the flags have been checked."""
    if conform(flags.min_lr, Positive, "--min-lr") >= conform(flags.max_lr, Positive, "--max-lr"):
        raise UserError(f"must be below --max-lr, which is {flags.max_lr:g}.", "--min-lr")
    if flags.steps < _FEWEST_STEPS:
        raise UserError(f"expected at least {_FEWEST_STEPS}, got {flags.steps}.", "--steps")
    overrides = [parse(line) for line in flags.overrides]
    for each in overrides:
        if each.is_under(*_DECIDED_HERE):
            raise UserError(
                "the range test sets this itself. See --steps, --min-lr and --max-lr.", each.key
            )
    return overrides


def _ramped(spec: RunSpec, flags: argparse.Namespace) -> RunSpec:
    """The spec with a scheduler that gives the rate itself. Groups stay in proportion to it."""
    if not (rate := spec.optimizer["lr"]):
        raise UserError("the range test scales this rate, so it must be above 0.", "optimizer.lr")

    def steady(chain: Config) -> Config:
        """The chain without other schedules, so that the rate is all that changes."""
        kept = {key: value for key, value in chain.items() if key != "schedules"}
        groups = {name: steady(group) for name, group in chain.get("groups", {}).items()}
        return kept | {"lr": chain["lr"] / rate} | ({"groups": groups} if groups else {})

    name = spec.tracking.name or f"lr-find {spec.name}"
    return replace(
        spec,
        choices=spec.choices | {"scheduler": "geometric"},
        optimizer=steady(spec.optimizer),
        scheduler={"_target_": RAMP, "start": flags.min_lr, "end": flags.max_lr},
        trainer=replace(spec.trainer, epochs=None, steps=flags.steps),
        tracking=replace(spec.tracking, name=name),
        name=shortened(name, 200),
    )


def _findings(result: Result) -> list[tuple[str, str]]:
    diverged, rate = result.metrics.get("diverged_lr"), result.metrics.get("suggested_lr")
    if diverged is None:
        ending = f"no divergence in {result.steps} steps. A higher --max-lr may find a better rate"
    else:
        ending = f"diverged at step {result.steps}, with a rate of {diverged:.2g}"
    advice = "none, since the loss never fell. Try other --min-lr and --max-lr, or more --steps"
    return [("result", ending), ("suggested", advice if rate is None else f"optimizer.lr={rate:g}")]
