"""The memory guard: what training will take, worked out from shapes alone."""

from toolkit.backend import trees
from toolkit.backend.compiler.symbols import in_order
from toolkit.build.dry_run import Cost
from toolkit.build.parts import RunParts
from toolkit.optim.in_place import Changes
from toolkit.optim.transform import SEPARATOR, State
from toolkit.system.memory import require_room
from toolkit.train.snapshots import IN_MEMORY_BYTES

# Each value, its gradient, and what ops keep for the backward pass.
_COPIES_OF_VALUES = 3
# Measured, in copies of the largest tensor: the temporaries of a stage that runs on whole arrays.
_TEMPORARIES = 6
# Measured, in copies of the weights: working out their average, and evaluating with it.
_AVERAGING = 3


def require_memory(
    parts: RunParts, state: State, traced: tuple[Changes, Changes] | None, cost: Cost, examples: int
) -> None:
    """Refuse a run that would not fit. `traced` is its fused update, if it has one."""
    params = parts.model.parameters()
    count, itemsize = sum(x.size for x in params.values()), next(iter(params.values())).itemsize
    held = itemsize * _numbers_held(parts, state, traced, itemsize)
    require_room(held, f"training {count:,} parameters", "Choose a smaller model.", "model")
    batch = _COPIES_OF_VALUES * cost.values * examples * itemsize
    fix = "Lower it, or cut each batch into parts with trainer.micro_batches."
    require_room(held + batch, f"a step on {examples:,} examples", fix, "trainer.batch_size")


def _numbers_held(
    parts: RunParts, state: State, traced: tuple[Changes, Changes] | None, itemsize: int
) -> int:
    """The peak for weights, gradients, the optimizer and checkpoints: 6 a parameter with AdamW."""
    sizes = {name: each.size for name, each in parts.model.named_parameters()}
    weights, largest = sum(sizes.values()), max(sizes.values())
    gradients = weights - sum(sizes[name] for name in parts.chain.frozen)
    slots = sum(getattr(x, "size", 0) for x in trees.flatten(state, SEPARATOR).values())
    if traced and not any(stage.spec.is_update_rule for stage in parts.chain.in_use.values()):
        nodes = in_order([*traced[0].values(), *traced[1].values()], lambda node: False)
        operands = [x for node in nodes if node.op == "call" for x in node.args]
        scratch = [
            x.size for x in (*operands, *(x for x in nodes if x.op == "result")) if x.is_array
        ]
        working = sum(scratch) + _TEMPORARIES * max(scratch, default=0)
    else:  # The plain code makes the next state, and each stage's updates, beside the old ones.
        working = slots + 2 * weights + _TEMPORARIES * largest
    if parts.chain.in_use.keys() & {"ema", "schedule_free"}:
        working += _AVERAGING * weights
    # Small checkpoints are copied: the best, the last and the next. Of a large one, the best
    # weights are kept, and the trained ones are set aside while those are scored.
    is_small = (weights + slots) * itemsize <= IN_MEMORY_BYTES
    snapshots = 3 * (weights + slots) if is_small else 2 * weights
    return weights + gradients + slots + working + snapshots
