"""Putting transforms in sequence, and giving them some of the parameters."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from toolkit.errors import UserError, suggest
from toolkit.optim.transform import Leaves, Mask, Params, State, Transform, no_change, pick


class _Chain(Transform):
    """The transform behind `chain`. A leaf that any of its parts freezes gets no update."""

    name = "chain"

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.parts = {f"{place}_{part.name}": part for place, part in enumerate(transforms)}

    def start(self, params: Params) -> State:
        return {key: part.start(params) for key, part in self.parts.items()}

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        new = {}
        for place, (key, part) in enumerate(self.parts.items()):
            own = params.within(place=(*params.context.place, place))
            updates, new[key] = part.apply(updates, state[key], own)
        return updates | {name: no_change(updates[name]) for name in self.frozen(params)}, new

    def averaged(self, state: State, params: Params) -> Leaves:
        return super().averaged(state, params) | pick(params.leaves, list(self.frozen(params)))


def chain(*transforms: Transform) -> Transform:
    """Apply transforms in sequence. Each sees the same parameters.

    Args:
        transforms: The transforms, from first to last.
    """
    for transform in transforms:
        require_transform(transform)
    return _Chain(transforms)


def require_transform(candidate: object) -> None:
    """Refuse what is not a transform, and name the likely mistake."""
    if not isinstance(candidate, Transform):
        raise UserError(
            f"expected a transform, got {candidate!r}. Call a function such as optim.adam(1e-3) "
            "to get one; a rule of your own needs the decorator @optim.stage."
        )


class _Partition(Transform):
    """A transform that divides the leaves among its parts.

    Each part gets the leaves that `shares` names. Any others pass through.
    """

    @abstractmethod
    def shares(self, params: Params) -> dict[str, list[str]]:
        """Give the names of each part's leaves, by the part's key."""

    def _each(self, params: Params) -> Iterator[tuple[str, Transform, Params]]:
        for key, names in self.shares(params).items():
            yield key, self.parts[key], params.only(names)

    def start(self, params: Params) -> State:
        return {key: part.start(own) for key, part, own in self._each(params)}

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        results, new = dict(updates), {}
        for key, part, own in self._each(params):
            changed, new[key] = part.apply(pick(updates, list(own.leaves)), state[key], own)
            results |= changed
        return results, new

    def averaged(self, state: State, params: Params) -> Leaves:
        results = dict(params.leaves)
        for key, part, own in self._each(params):
            results |= part.averaged(state[key], own)
        return results

    def frozen(self, params: Params) -> set[str]:
        return {name for _, part, own in self._each(params) for name in part.frozen(own)}


class _Masked(_Partition):
    """The transform behind `masked`."""

    name = "masked"

    def __init__(self, inner: Transform, mask: Mask) -> None:
        require_transform(inner)
        self.parts, self.mask = {inner.name: inner}, mask

    def shares(self, params: Params) -> dict[str, list[str]]:
        return dict.fromkeys(self.parts, params.selected(self.mask))


def masked(inner: Transform, mask: Mask) -> Transform:
    """Apply a transform to some leaves. The others pass through unchanged.

    Args:
        inner: The transform to wrap.
        mask: A boolean for each leaf or subtree, or a function of the parameters that returns them.
    """
    return _Masked(inner, mask)


class _Groups(_Partition):
    """The transform behind `multi_transform`."""

    name = "multi_transform"

    def __init__(self, transforms: Mapping[Any, Transform], labels: Mask) -> None:
        for transform in transforms.values():
            require_transform(transform)
        self.groups = {f"{label}_{part.name}": label for label, part in transforms.items()}
        self.parts = {key: transforms[label] for key, label in self.groups.items()}
        self.labels = labels

    def shares(self, params: Params) -> dict[str, list[str]]:
        labels = params.look_up(self.labels)
        for name, label in labels.items():
            if label not in self.groups.values():
                raise UserError(
                    f"'{name}' has the label {label!r}, for which there is no transform. "
                    + suggest(label, self.groups.values())
                )
        return {
            key: [name for name in labels if labels[name] == label]
            for key, label in self.groups.items()
        }

    def report(self, state: State) -> dict[str, Any]:
        """Give the first group's metrics by their own names, and the others' as `lr/<label>`."""
        return {
            f"{name}/{self.groups[key]}" if place else name: value
            for place, (key, part) in enumerate(self.parts.items())
            for name, value in part.report(state[key]).items()
        }


def multi_transform(transforms: Mapping[Any, Transform], param_labels: Mask) -> Transform:
    """Apply a different transform to each group of parameters. Each keeps state for its own.

    Args:
        transforms: The transform of each label.
        param_labels: A label for each leaf or subtree, or a function of the parameters that returns
            them.
    """
    return _Groups(transforms, param_labels)


class _Freeze(Transform):
    """The transform behind `freeze`."""

    name = "freeze"

    def __init__(self, mask: Mask) -> None:
        self.mask = mask

    def start(self, params: Params) -> State:
        self.frozen(params)  # Refuses a mask that does not fit.
        return {"count": 0}

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        held = {name: no_change(updates[name]) for name in self.frozen(params)}
        return updates | held, {"count": state["count"] + 1}

    def frozen(self, params: Params) -> set[str]:
        return set(params.selected(self.mask))


def freeze(mask: Mask) -> Transform:
    """Freeze some parameters. This works at any position in a chain.

    Args:
        mask: True for each leaf or subtree to freeze, or a function of the parameters that returns
            such a mask.
    """
    return _Freeze(mask)
