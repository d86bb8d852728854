"""`toolkit gradcheck`: check the gradient by complex step."""

from collections.abc import Sequence

from toolkit.autodiff.check import COSINE_TOLERANCE
from toolkit.build.trainer import build
from toolkit.cli.arguments import Parser, parse_flags
from toolkit.cli.terminal import Terminal
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse
from toolkit.runner.resolve import Resolver
from toolkit.settings import Count, Natural, conform
from toolkit.train.diagnostics.gradcheck import TOLERANCES, GradientCheck, check_on_batches
from toolkit.train.loop import Trainer


def main(arguments: Sequence[str]) -> int:
    parser = Parser("gradcheck", "Check the gradient of the model and the loss by complex step.")
    parser.words("config overrides, as for training")
    parser.number("--examples", 4, "the number of examples in the batch")
    parser.number("--elements", 20_000, "check each weight if there are at most this many")
    parser.composing()
    flags = parse_flags(parser, arguments)
    examples = conform(flags.examples, Count, "--examples")
    limit = conform(flags.elements, Natural, "--elements")
    resolver = Resolver(Composer(config_dir=flags.config_dir, trust_code=flags.trust_code))
    spec = resolver.resolve([parse(line) for line in flags.overrides])
    with spec.code.scope():
        return _check(build(spec, resolver.inputs.load(spec)), examples, limit)


def _check(trainer: Trainer, examples: int, limit: int) -> int:
    """Check the gradient on the first batch, show each parameter's error, and return the status."""
    learner, batches, terminal = trainer.learner, trainer.batches, Terminal()
    params, backend, gradient = learner.weights.params, learner.backend, learner.gradient
    by_element = params.flat.size <= limit
    inputs, targets = (each[:examples] for each in batches.at(0))
    shown = [row for row in trainer.overview if row[0] in ("model", "loss")]
    method = "every element" if by_element else "random directions for each parameter"
    checking = f"{method}, on {len(inputs)} example(s), in training mode"
    terminal.rows([*shown, ("checking", checking)])

    check = GradientCheck(gradient, inputs, targets, 0, by_element)
    findings = {"float64": check.against(backend.variant("float64"))}
    if learner.backend.dtype.name == "float32":
        findings["float32"] = check_on_batches(gradient, batches, 0, examples, backend.variant())
    rows = [
        [
            name,
            "×".join(map(str, view.shape)),
            *(f"{each.parameters[name].error:.1e}" for each in findings.values()),
            "ok" if all(each.parameters[name].holds for each in findings.values()) else "WRONG",
        ]
        for name, view in params.views.items()
    ]
    terminal.table(["parameter", "shape", *(f"worst error, {x}" for x in findings), ""], rows)
    nudged, near = check.central_difference()
    passed = near and all(each.holds for each in findings.values())
    for dtype, each in findings.items():
        allowed = "allowed max({:g}, {:g}·|reference|)".format(*TOLERANCES[dtype])
        cosine = f"1 − cosine is {abs(1 - each.whole.cosine):.1e}, allowed {COSINE_TOLERANCE:g}"
        terminal.rows([(dtype, f"{allowed}; {cosine}")])
    control = f"a central difference is off by {nudged:.1e}, relative: {'ok' if near else 'WRONG'}"
    result = "the gradient is right" if passed else _advice(near)
    terminal.rows([("control", control), ("result", result)])
    return 0 if passed else 1


def _advice(near: bool) -> str:
    if near:
        return (
            "the gradient is WRONG, or its code is not analytic: on plain arrays, abs, sign, var "
            "and norm spoil the complex step"
        )
    return "the gradient is WRONG. Look for .data or a hand-written op after those parameters"
