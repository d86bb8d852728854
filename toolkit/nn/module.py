"""Modules, their parameters, and the flat buffer that holds them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np

from toolkit.autodiff import Tensor
from toolkit.backend import Array, FlatBuffer, Shape, random
from toolkit.errors import UserError
from toolkit.nn.init import Initializer
from toolkit.system.memory import require_room

T = TypeVar("T")
M = TypeVar("M", bound="Module")

_PLACEHOLDER_NOISE = 1 << 16
# Less than Python's own objects take for one parameter.
_PARAMETER_BYTES = 512
_FEW_LAYERS = 100


class Parameter(Tensor):
    """A learnable array, declared by its shape. `Module.init` gives it its initial values.

    It has the operators and the usual methods of a NumPy array, and ops on it are differentiated.

    Args:
        shape: The shape. By convention a weight is [out, ...].
        initializer: A function `(key, shape)` that returns the initial values, such as
            `nn.init.zeros` or `nn.init.normal(std=0.02)`.
        role: Marks an embedding table ("embedding"), an output layer's weight ("output"), or one
            that is both ("tied"), for the parameter patterns `kind:embedding` and `kind:output`.
    """

    __slots__ = ("_shape", "initializer", "role")

    data: Array
    """The values: a view of the model's flat buffer, once `Module.init` has been called."""
    role: Literal["embedding", "output", "tied"] | None
    """The `role` that the parameter was declared with."""

    def __init__(
        self,
        shape: Sequence[int],
        initializer: Initializer,
        role: Literal["embedding", "output", "tied"] | None = None,
    ) -> None:
        if not isinstance(shape, tuple | list) or not all(size >= 1 for size in shape):
            raise UserError(
                "expected sizes of at least 1, as in Parameter((3, 4), nn.init.zeros), got "
                f"{shape}.",
                "shape",
            )
        self._shape, self.initializer, self.role = tuple(map(int, shape)), initializer, role

    @property
    def shape(self) -> Shape:
        """The declared shape."""
        return self._shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    def __getattr__(self, name: str) -> Any:
        if name == "data":
            raise UserError(
                "a parameter has no values yet. Create layers in __init__, keep them in "
                "attributes, lists or dicts of the model, and call model.init(seed=0)."
            )
        raise AttributeError(f"a parameter has no attribute '{name}'")

    def __repr__(self) -> str:
        return f"Parameter({self._shape})"


class Statistic:
    """A model's non-trainable array, such as a running mean: what PyTorch calls a buffer."""

    def __init__(self, shape: Shape, start: float | Array) -> None:
        require_room(
            8 * np.prod(shape, dtype=float), "a layer's statistics", "Choose a smaller one."
        )
        self.shape, self.start = shape, start
        self.data: Array = np.full(shape, start, float)


class Module:
    """The base class of layers and models.

    A subclass declares its parameters and submodules in `__init__`, and runs them in `__call__`.
    """

    static: ClassVar[bool] = False
    """Whether the forward pass is the same for every batch of one shape.

    Set it to True if `__call__` always applies the same layers and ops, and does nothing else.
    Training may then record a step once and replay it, without calling `__call__` again. A subclass
    must set it again.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise UserError(f"{type(self).__name__} has no __call__. Define it as the forward pass.")

    def init(self, seed: int = 0, dtype: Any = "float32") -> Self:
        """Allocate the parameters, set their initial values, and return the module.

        Args:
            seed: The random seed. A parameter's values depend only on it and the parameter's name.
            dtype: The floating-point type of the parameters.
        """
        Weights(self, seed, dtype)
        return self

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Yield each name and parameter, in order of declaration. A shared one comes only once."""
        return members(self, Parameter)

    def parameters(self) -> dict[str, Array]:
        """Return the parameters' arrays by name. Writing to one changes the model."""
        return {name: parameter.data for name, parameter in self.named_parameters()}


class Weights:
    """A model's `params` and `statistics`, each as named views of one array."""

    def __init__(self, model: Module, seed: int, dtype: Any, xp: Any = np) -> None:
        parameters, statistics = dict(model.named_parameters()), dict(members(model, Statistic))
        _require_room_for(parameters, dtype)
        self.xp = xp
        self.params = FlatBuffer({name: p.shape for name, p in parameters.items()}, dtype, xp)
        self.statistics = FlatBuffer({name: s.shape for name, s in statistics.items()}, dtype, xp)
        for name, parameter in parameters.items():
            key, parameter.data = random.key(seed, f"init/{name}"), self.params.views[name]
            parameter.data[...] = xp.asarray(parameter.initializer(key, parameter.shape))
        for name, statistic in statistics.items():
            statistic.data = self.statistics.views[name]
            statistic.data[...] = xp.asarray(statistic.start)

    def restore(self, params: Mapping[str, Array], statistics: Mapping[str, Array]) -> None:
        """Copy saved values in. They must have the very names and shapes of the model's."""
        for buffer, saved in ((self.params, params), (self.statistics, statistics)):
            own, other = ({(k, x.shape) for k, x in each.items()} for each in (buffer.views, saved))
            if own != other:
                name = min(own ^ other)[0]
                raise UserError(
                    f"the model's code has changed since this run: '{name}' no longer fits."
                )
            buffer.assign(saved)


def with_placeholders(model: M, dtype: Any) -> M:
    """Let a model run without its weights, to try its shapes and its code.

    No initialiser is called: all parameters become views of one array. Its start is noise, so that
    outputs depend on inputs. The rest is zeros that are never written, and so take no memory.
    """
    parameters = dict(model.named_parameters())
    _require_room_for(parameters, dtype)
    shared = np.zeros(max((each.size for each in parameters.values()), default=0), dtype)
    noisy = shared[:_PLACEHOLDER_NOISE]
    noisy[...] = 0.2 * random.uniform(random.key(0, "placeholders"), noisy.shape) - 0.1
    for parameter in parameters.values():
        parameter.data = shared[: parameter.size].reshape(parameter.shape)
    for _, statistic in members(model, Statistic):
        statistic.data = statistic.data.astype(dtype)
    return model


def require_room_for_copies(layer: Module, count: int, key: str) -> None:
    """Refuse `count` layers like this one before they are made, which alone could take hours."""
    if count > _FEW_LAYERS:  # Fewer are made at once, and then the whole model is measured.
        size = sum(4 * each.size + _PARAMETER_BYTES for _, each in layer.named_parameters())
        require_room(count * size, f"a model of {count:,} such layers", "Lower it.", key)


def _require_room_for(parameters: Mapping[str, Parameter], dtype: Any) -> None:
    sizes = [each.size for each in parameters.values()]
    # An initialiser draws a whole tensor in float64, and then scales it.
    need = sum(sizes) * np.dtype(dtype).itemsize + 16 * max(sizes, default=0)
    require_room(need, f"a model of {sum(sizes):,} parameters", "Choose a smaller one.")


def members(model: Module, kind: type[T]) -> Iterator[tuple[str, T]]:
    """Everything of one type in a model's attributes, lists and dicts, with its dotted name."""
    seen: set[int] = set()

    def visit(value: Any, path: str) -> Iterator[tuple[str, T]]:
        if id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, kind):
            yield path, value
        children = vars(value) if isinstance(value, Module) else value
        if isinstance(children, list | tuple):
            children = dict(enumerate(children))
        if isinstance(children, Mapping):
            for key, child in children.items():
                yield from visit(child, f"{path}.{key}" if path else str(key))

    return visit(model, "")
