"""Putting the graph together, checking it and writing it."""

from pathlib import Path
from typing import NamedTuple

import onnx

from toolkit.backend import Array
from toolkit.data.preparation import Preparation
from toolkit.errors import UserError
from toolkit.export.graph import Graph
from toolkit.export.heads import add_outputs
from toolkit.export.interface import add_inputs, metadata
from toolkit.export.merge import trace_model
from toolkit.export.network import add_network
from toolkit.export.tracing import refusal
from toolkit.nn import Module
from toolkit.scoring.heads import Head
from toolkit.system.files import write_atomically
from toolkit.system.memory import amount, require_room

# A protocol buffer ends at 2 GiB, and the nodes need some of that.
_LARGEST = 2**31 - 2**24
# As arrays, in the graph, in the model, as bytes, and twice in the checker.
_COPIES = 6
_OTHER_FORMATS = (
    *(".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".h5", ".hdf5", ".keras", ".tflite"),
    *(".mlmodel", ".mlpackage", ".gguf", ".pkl", ".pickle", ".joblib", ".npy", ".npz"),
    *(".json", ".yaml", ".csv", ".zip", ".gz"),
)


class Port(NamedTuple):
    """An input or an output of a graph."""

    name: str
    type: str
    shape: list[int | str]


def export(
    path: Path,
    module: Module,
    example: Array,
    head: Head,
    preparation: Preparation | None,
    tokens: int | None = None,
) -> None:
    """Trace a model, and write it as an ONNX file.

    Args:
        path: Where the file goes.
        module: The trained model.
        example: A batch that `module` takes, and so does the file without a `preparation`.
        head: Decides the file's outputs.
        preparation: What turns raw inputs into the model's, or None.
        tokens: The vocabulary size, if the inputs are token ids. By default it is `head.width`.
    """
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UserError(
            f"the only format is ONNX, which a reader of {path.suffix} files cannot open. Name the "
            f"file {path.with_suffix('.onnx')}."
        )
    _require_fit(4 * sum(parameter.size for _, parameter in module.named_parameters()))
    traced, graph = trace_model(module, example, tokens or head.width), Graph()
    add_outputs(add_network(traced, add_inputs(graph, traced, preparation, head)), head)
    _require_fit(sum(constant.nbytes for constant in graph.needed()[1].values()))
    content = graph.model(metadata(head, preparation)).SerializeToString()
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise refusal("", f"ONNX's checker rejects the graph: {error}") from error
    _write(path, content)


def _require_fit(size: int) -> None:
    """Refuse weights of `size` bytes if they fit in no file, or their copies not in memory."""
    if size > _LARGEST:
        raise refusal(
            "", f"its weights take {amount(size)}, and a file holds 2 GiB. Train a smaller model."
        )
    require_room(_COPIES * size, "exporting this model", "Free some, or use a larger machine.")


def _write(path: Path, content: bytes) -> None:
    try:
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name a file, such as {path / 'model.onnx'}.")
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not an ordinary file. Name one, such as model.onnx.")
        write_atomically(path, content)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Choose another place.") from error


def ports(path: Path) -> tuple[list[Port], list[Port]]:
    """Read the inputs and the outputs of a file."""
    graph = onnx.load_model_from_string(path.read_bytes()).graph
    return list(map(_port, graph.input)), list(map(_port, graph.output))


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    shape = [size.dim_param or size.dim_value or "any" for size in tensor.shape.dim]
    return Port(value.name, "string" if dtype.kind == "O" else dtype.name, shape)
