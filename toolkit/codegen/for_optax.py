"""A chain as optax code. Parameters may be any tree, whose paths spell the toolkit's names."""

import inspect
from collections.abc import Callable, Sequence

from toolkit.build.sections.chain import Chain, Group, shared_stages
from toolkit.build.sections.patterns import Selector
from toolkit.build.sections.stages import StageConfig
from toolkit.codegen.custom_rules import FUTURE, custom_transform
from toolkit.codegen.formulas import formula_of, product
from toolkit.codegen.module import ModuleWriter, call, listed, refusal, shared_average

# The stages that optax has under another name, with the same arguments.
_ALIKE = {
    "lr": "scale_by_learning_rate",
    "clip_norm": "clip_by_global_norm",
    "clip_rms": "clip_by_block_rms",
    "weight_decay": "add_decayed_weights",
    "momentum": "trace",
    "param_rms": "scale_by_param_block_rms",
    **{name: name for name in ("identity", "set_to_zero", "scale", "clip")},
    **{name: f"contrib.scale_by_{name}" for name in ("adopt", "ademamix")},
    **{
        name: f"scale_by_{name}"
        for name in (
            *("adam", "amsgrad", "belief", "yogi", "radam", "adadelta", "lion", "adan", "lbfgs"),
            "trust_ratio",
        )
    },
}
_DIFFERENT = {
    "rss": "optax's Adagrad has eps inside the root",
    "wolfe": "optax's line search takes other steps",
}
_OUTPUT_AXIS = """\
# Weights are [out, ...], as in PyTorch. For Flax's [..., in, out], set this to -1.
OUTPUT_AXIS = 0"""
_NOTES = {
    "polyak": "`update` needs `value=loss`.",
    "sam": "`update` needs `grad_fn=lambda params, _: gradients`, on the same batch.",
    "add_noise": "The noise has the same variance as the run's, but other draws.",
    "schedule_free": "Evaluate with `optax.contrib.schedule_free_eval_params`.",
    "lookahead": "Pass the parameters as `optax.LookaheadParams.init_synced(params)`, and take "
    "gradients at their `fast` ones.",
    "ema": "Evaluate with the weights that `make_average().update(params, state)` gives when it is "
    "called after every update.",
}


def optax_code(chain: Chain, selector: Selector, title: str) -> str:
    """The source of a module whose `make_optimizer()` gives the chain as an optax transform."""
    module, groups = ModuleWriter(selector), [group for group in chain.groups if group.parameters]
    decay, shared, tail = shared_average("optax", groups), shared_stages(groups), []
    if any(len(group.stages) > shared for group in groups):
        chains = {x.name: _OptaxChain(module, x).of(x.stages[shared:], []) for x in groups}
        tail = [_partition(module, chains, {x.name: x.parameters for x in groups})]
    whole = _OptaxChain(module, groups[0]).of(groups[0].stages[:shared], tail)
    for stage in (x for x in chain.in_use.values() if x.name in ("sam", "lookahead")):
        if chain.frozen or stage not in groups[0].stages[:shared] or stage.mask is not None:
            raise refusal("optax", stage, "optax's takes all parameters alike, with none frozen")
    if chain.frozen:
        parts = {"trained": whole, "frozen": "optax.set_to_zero()"}
        whole = _partition(module, parts, {"trained": [], "frozen": chain.frozen})
    module.function("make_optimizer", "", f"return {whole}")
    if decay:
        module.function("make_average", "", f"return optax.ema({decay!r})")
    built_in = {name for name, stage in chain.in_use.items() if not stage.target}
    notes = [note for name, note in _NOTES.items() if name in built_in]
    future = f"{FUTURE}\n\n" * (built_in != chain.in_use.keys())
    imports = f"{future}import jax\nimport jax.numpy as jnp\nimport optax"
    has_axis = any(x.name == "muon" or _takes_axis(x) for x in chain.in_use.values())
    return module.source([title, *notes], imports + f"\n\n{_OUTPUT_AXIS}" * has_axis)


def _takes_axis(stage: StageConfig) -> bool:
    return bool(stage.target) and "output_axis" in inspect.signature(stage.spec.make).parameters


def _partition(module: ModuleWriter, chains: dict[str, str], members: dict[str, list[str]]) -> str:
    """Each label's chain on its own parameters. The first label has all that are left."""
    first, *others = chains
    tests = [f"{x!r} if {module.predicate(f'in_{x}', members[x])}(name, p) else " for x in others]
    label = module.function("label", "name, p", f"return {''.join(tests)}{first!r}")
    transforms = listed([f"{name!r}: {code}" for name, code in chains.items()])
    return call("optax.partition", f"{{{transforms}}}", _by_name(module, label))


def _by_name(module: ModuleWriter, function: str) -> str:
    helper = module.function(
        "by_name",
        "function",
        '"""Make masks or labels with a function of each parameter\'s dotted name and array."""',
        "return lambda params: jax.tree.map_with_path(",
        '    lambda path, p: function(jax.tree_util.keystr(path, simple=True, separator="."), p),',
        "    params,",
        ")",
    )
    return f"{helper}({function})"


class _OptaxChain:
    """The writer of one group's stages."""

    def __init__(self, module: ModuleWriter, group: Group) -> None:
        self._module, self._group = module, group

    def of(self, stages: Sequence[StageConfig], tail: list[str]) -> str:
        """The stages as one transform, which `tail` ends."""
        done: list[str] = []
        rest = list(stages)
        while rest:
            stage = rest.pop(0)
            if stage.target:
                done.append(self._masked(stage, self._custom(stage)))
            elif stage.spec.wraps or stage.name == "sam":
                return _chained([*done, self._around(stage, self.of(rest, tail))])
            elif stage.name in ("schedule_free", "lookahead"):
                done = [self._after(stage, _chained(done), is_last=not (rest or tail))]
            elif stage.name == "prodigy":
                done.append(self._prodigy(stage, rest))
            elif stage.name != "ema":
                done.append(self._masked(stage, self._scheduled(stage)))
        return _chained([*done, *tail])

    def _custom(self, stage: StageConfig) -> str:
        """The user's own rule, with the arguments that a run supplies to it."""
        settings = {
            key: self._schedule(stage, key) if key in stage.schedules else repr(value)
            for key, value in stage.settings.items()
        }
        settings |= {"learning_rate": self._rate()} if stage.takes_rate else {}
        settings |= {"output_axis": "OUTPUT_AXIS"} if _takes_axis(stage) else {}
        return custom_transform(self._module, stage, settings)

    def _around(self, stage: StageConfig, inner: str) -> str:
        """A stage that wraps those after it. One that only logs is left out."""
        settings = self._fixed(stage)
        if stage.name == "multi_steps":
            wrapped = call("optax.MultiSteps", inner, settings["every"], "accumulator_dtype=float")
            return f"{wrapped}.gradient_transformation()"
        if stage.name == "apply_if_finite":
            return call("optax.apply_if_finite", inner, settings["max_consecutive_errors"])
        if stage.name == "sam":
            uphill = f"optax.chain(optax.contrib.normalize(), optax.sgd({settings['rho']}))"
            return call("optax.contrib.sam", inner, uphill, "opaque_mode=True")
        return inner

    def _after(self, stage: StageConfig, inner: str, is_last: bool) -> str:
        """A stage that optax implements as a wrapper around the stages before it."""
        if not is_last or stage.mask is not None:
            raise refusal("optax", stage, "optax's ends a chain, and has no mask")
        if stage.name == "lookahead":
            return call("optax.lookahead", inner, *_named(self._fixed(stage)))
        return call("optax.contrib.schedule_free", inner, self._rate(), *_named(self._fixed(stage)))

    def _prodigy(self, stage: StageConfig, rest: list[StageConfig]) -> str:
        """Prodigy with its weight decay and its rate, which are taken off `rest`."""
        settings = self._fixed(stage)
        settings |= {"betas": f"({settings.pop('b1')}, {settings.pop('b2')})"}
        settings["beta3"] = settings.pop("b3")
        if rest and rest[0].name == "weight_decay":
            settings |= self._fixed(decay := rest.pop(0))
            if mask := self._module.mask(decay):
                settings["weight_decay_mask"] = _by_name(self._module, mask)
        if not rest or rest.pop(0).name != "lr" or stage.mask is not None:
            raise refusal("optax", stage, "optax's has no mask, and lr must follow it at once")
        return call("optax.contrib.prodigy", self._rate(), *_named(settings))

    def _masked(self, stage: StageConfig, code: str) -> str:
        mask = self._module.mask(stage)
        return call("optax.masked", code, _by_name(self._module, mask)) if mask else code

    def _scheduled(self, stage: StageConfig) -> str:
        """One stage, into which any schedules of its settings are injected."""
        if stage.name == "lr":
            return f"optax.scale_by_learning_rate({self._rate()})"
        if "consistent_rms" in stage.schedules:
            raise refusal("optax", stage, "optax's takes no schedule for consistent_rms")
        settings = {
            key: key if key in stage.schedules else repr(x) for key, x in stage.settings.items()
        }
        code = self._plain(stage, settings)
        if not stage.schedules:
            return code
        schedules = {key: self._schedule(stage, key) for key in stage.schedules}
        injected = call("optax.inject_hyperparams", f"lambda {', '.join(schedules)}: {code}")
        return f"{injected}({', '.join(_named(schedules))})"

    def _plain(self, stage: StageConfig, settings: dict[str, str]) -> str:
        if stage.name in _ALIKE:
            return call(f"optax.{_ALIKE[stage.name]}", *_named(settings))
        write: Callable[..., str] | None = getattr(self, f"_write_{stage.name}", None)
        if write is None:
            raise refusal("optax", stage, _DIFFERENT.get(stage.name, ""))
        return write(**settings)

    def _write_rms(self, centered: str, **settings: str) -> str:
        name = "optax.scale_by_stddev" if centered == "True" else "optax.scale_by_rms"
        return call(name, *_named(settings), "eps_in_sqrt=False")

    def _write_factored_rms(self, **settings: str) -> str:
        # optax's own decay is in float32, whatever the parameters' precision.
        decay = "decay_rate_fn=lambda step, rate: 1 - jnp.asarray(step + 1, float) ** -rate"
        return call("optax.scale_by_factored_rms", *_named(settings), decay)

    def _write_signum(self, beta: str) -> str:
        return f"optax.chain(optax.ema({beta}, debias=False), optax.scale_by_sign())"

    def _write_polyak(self, nonnegative: str, **settings: str) -> str:
        variant = "sps+" if nonnegative == "True" else "sps"
        return call("optax.scale_by_polyak", *_named(settings), f"variant={variant!r}")

    def _write_add_noise(self, **settings: str) -> str:
        return call("optax.add_noise", *_named(settings), "key=0")

    def _write_muon(self, consistent_rms: str, **settings: str) -> str:
        axes = self._module.function(
            "muon_axes",
            "p",
            "inputs = tuple(k for k in range(p.ndim) if k != OUTPUT_AXIS % p.ndim)",
            "return optax.contrib.MuonDimensionNumbers(inputs, OUTPUT_AXIS % p.ndim)",
        )
        layout = self._module.function("layout", "params", f"return jax.tree.map({axes}, params)")
        gain = "max(1, fan_out / fan_in) ** 0.5"
        gain = (
            gain if consistent_rms == "None" else f"{consistent_rms} * max(fan_in, fan_out) ** 0.5"
        )
        fans = "fan_out = update.shape[OUTPUT_AXIS]\nfan_in = update.size / fan_out"
        scale = self._module.function("muon_scale", "update, _", fans, f"return update * {gain}")
        rule = call(
            "optax.contrib.scale_by_muon", *_named(settings), f"weight_dimension_numbers={layout}"
        )
        return _chained([rule, f"optax.stateless_with_tree_map({scale})"])

    def _fixed(self, stage: StageConfig) -> dict[str, str]:
        if stage.schedules:
            raise refusal("optax", stage, "optax's takes no schedule for its settings")
        return {key: repr(value) for key, value in stage.settings.items()}

    def _rate(self) -> str:
        return self._schedule(self._group.rate, "learning_rate")

    def _schedule(self, stage: StageConfig, argument: str) -> str:
        shape = formula_of(self._group.shapes[stage.name, argument], "jnp")
        value = product(stage.settings[argument], shape)
        if "step" not in shape:
            return value
        name = "learning_rate" if stage.name == "lr" else f"{stage.metric(argument)}_schedule"
        return self._module.function(
            name, "step", "step = jnp.asarray(step, float)", f"return {value}"
        )


def _named(settings: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in settings.items()]


def _chained(transforms: Sequence[str]) -> str:
    return transforms[0] if len(transforms) == 1 else f"optax.chain({listed(transforms)})"
