"""Validating a spec against its data, without allocating the model or the optimizer's state."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from toolkit.backend import Array, Backend
from toolkit.backend.ranks import world
from toolkit.backend.threads import threads_for
from toolkit.build.dry_run import dry_run
from toolkit.build.inputs import RunInputs
from toolkit.build.memory import require_memory
from toolkit.build.parts import RunParts, make_parts
from toolkit.build.sections.chain import Chain
from toolkit.build.sections.stage_specs import STAGES
from toolkit.build.spec import RunSpec
from toolkit.errors import listing, under
from toolkit.nn.module import members, with_placeholders
from toolkit.nn.norms import BatchNorm
from toolkit.optim.in_place import trace_update
from toolkit.optim.traceability import require_repeatable
from toolkit.optim.transform import first_state
from toolkit.system.memory import within_memory

_ON_MATRICES = frozenset(["muon", "soap", "shampoo"])


def validate(spec: RunSpec, inputs: RunInputs) -> tuple[RunSpec, Chain]:
    """The spec with every default filled in and with its warnings, and the chain that it makes.

    Anything that would keep the run from starting raises a UserError. The work is done on the CPU
    with placeholder weights, also for a run on a GPU.
    """
    # The passes are tiny: they need no kernels, and on a busy machine threads slow them.
    backend, asked, ranks = Backend(dtype=spec.backend.dtype, fused=False), spec.backend, world()
    guard = within_memory("this run", "Choose a smaller model, or smaller examples.")
    with spec.code.scope(spec.to_config()), guard, backend.active():
        parts = make_parts(replace(spec, backend=replace(asked, ranks=ranks.size)), inputs, backend)
        with under("model"):
            params = with_placeholders(parts.model, backend.dtype).parameters()
        cost = dry_run(parts, backend)
        with under("optimizer"):
            transform = parts.chain.transform
            state = first_state(transform, params)
            trained = [name for name in params if name not in parts.chain.frozen]
            traced = trace_update(transform, params, trained, state) if asked.fused else None
            own = [name for name, stage in parts.chain.in_use.items() if stage.target]
            if traced and own:
                require_repeatable(
                    traced, partial(trace_update, transform, params, trained, state), own
                )
    examples = parts.spec.examples_at_once(len(parts.data.train))
    if asked.name == "numpy":  # A GPU reports its own shortage.
        require_memory(parts, state, traced, cost, examples)
    work = cost.multiply_adds * examples + _optimizer_work(parts, params)
    threads = asked.threads or threads_for(work, ranks.cores)
    # A stored count that was settled for fewer ranks would have them fight over the cores.
    crowded = ranks.size > asked.ranks and bool(spec.directory)
    settled = replace(parts.spec.backend, threads=min(threads, ranks.cores) if crowded else threads)
    warnings = (
        *(inputs.initial.warnings if inputs.initial else ()),
        *_warnings(parts),
        *cost.warnings,
    )
    return replace(
        parts.spec, backend=settled, warnings=warnings, directions=parts.scorer.directions
    ), parts.chain


def _optimizer_work(parts: RunParts, params: Mapping[str, Array]) -> int:
    """A third of the multiply-adds of matrix optimizers, as a forward pass is a third of a step."""
    groups = (x for x in parts.chain.groups if _ON_MATRICES & {stage.name for stage in x.stages})
    tensors = (params[name] for group in groups for name in group.parameters)
    return sum(2 * x.size * min(len(x), x.size // len(x)) for x in tensors if x.ndim > 1 and x.size)


def _warnings(parts: RunParts) -> tuple[str, ...]:
    """Warnings about settings that are allowed, but probably not intended."""
    found, chain, spec = list(parts.data.warnings), parts.chain, parts.spec
    if idle := [name for name in parts.untrained if name in chain.frozen]:
        found.append(
            f"frozen, though trainer.init_from has no values for them: {listing(idle, 5)}."
        )
    if not chain.groups[0].parameters:
        found.append(
            "every parameter is frozen or in a group, so optimizer.chain itself trains none."
        )
    if spec.trainer.micro_batches * spec.backend.ranks > 1 and any(members(parts.model, BatchNorm)):
        part = "micro-batch" if spec.trainer.micro_batches > 1 else "rank's share of a batch"
        found.append(
            f"batch norm takes its statistics from each {part}, so training differs from that on "
            "one large batch."
        )
    for names in ([stage.name for stage in group.stages] for group in chain.groups):
        if "weight_decay" in names[names.index("lr") :]:
            found.append("weight_decay after lr makes the weights grow. Put it before lr.")
    is_quasi_newton = any(x.spec is STAGES["lbfgs"] for x in chain.in_use.values())
    if is_quasi_newton and spec.trainer.batch_size < (rows := len(parts.data.train)):
        found.append(
            "lbfgs takes the change of the gradient from one batch to the next for curvature. Give "
            f"it all examples at once, with trainer.batch_size={rows}."
        )
    return tuple(dict.fromkeys(found))
