"""A snapshot of training, and its form as a safetensors file."""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from toolkit.backend import Array
from toolkit.errors import DamagedFileError, UserError
from toolkit.storage.formats import FORMAT, checksum, require_format
from toolkit.system.files import replacing

# The order of safetensors. Wide types come first, which keeps every array aligned.
_DTYPES = ("U64", "I64", "F64", "F32", "U32", "I32", "F16", "U16", "I16", "I8", "U8", "BOOL")


@dataclass(frozen=True)
class Checkpoint:
    """The state of training: host arrays named `<section>/<name>`, and the loop's state as JSON.

    The sections are `weights`, `statistics`, `optimizer` and, where the chain keeps weights of its
    own for evaluation, `averaged`.
    """

    arrays: dict[str, Array]
    state: dict[str, Any]

    @property
    def step(self) -> int:
        return int(self.state["step"])

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics of a validation at this very step, if there was one."""
        return dict(self.state["figures"])

    @property
    def calibration(self) -> dict[str, Any] | None:
        """The scale and the shifts that the latest validation fitted, if the run calibrates."""
        return self.state.get("calibration")

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for x in self.arrays.values())

    def copy(self) -> "Checkpoint":
        return Checkpoint({name: x.copy() for name, x in self.arrays.items()}, self.state)

    def section(self, section: str) -> dict[str, Array]:
        prefix = f"{section}/"
        return {k.removeprefix(prefix): x for k, x in self.arrays.items() if k.startswith(prefix)}

    @property
    def evaluated(self) -> dict[str, Array]:
        """The weights that validation, prediction and export use."""
        return self.section("averaged") or self.section("weights")

    def for_use(self) -> "Checkpoint":
        """The checkpoint for inference only: without optimizer state and the loop's state."""
        sections = {"weights": self.evaluated, "statistics": self.section("statistics")}
        arrays = {f"{kind}/{name}": x for kind, own in sections.items() for name, x in own.items()}
        kept: dict[str, Any] = {
            key: self.state[key] for key in ("step", "calibration") if key in self.state
        }
        return Checkpoint(arrays, kept)

    @property
    def weights_sha256(self) -> str:
        """SHA-256 of the bytes of the weights, in the order of their names."""
        return _digest(self.section("weights"))

    @functools.cached_property
    def _checksum(self) -> str:
        layout = {name: [x.dtype.str, x.shape] for name, x in self.arrays.items()}
        return checksum([self.state, layout, _digest(self.arrays)])

    def write(self, path: Path, backup: Path | None = None) -> None:
        """Write a safetensors file straight from the arrays. The old file goes to `backup`.

        The library's `save` makes two copies of everything, and its `save_file` gives neither an
        errno for a full disk nor the user's file permissions. The bytes are the same as theirs.
        """
        own = {"format": FORMAT, "state": self.state, "sha256": self._checksum}
        header: dict[str, Any] = {"__metadata__": {"toolkit": json.dumps(own, allow_nan=False)}}
        arrays = sorted(self.arrays.items(), key=lambda x: (_DTYPES.index(_dtype(x[1])), x[0]))
        end = 0
        for name, x in arrays:
            span = [end, end := end + x.nbytes]
            header[name] = {"dtype": _dtype(x), "shape": x.shape, "data_offsets": span}
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
        text += b" " * (-len(text) % 8)
        with replacing(path, backup) as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.writelines(_bytes_of(x) for _, x in arrays)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """The checkpoint in a file. It raises DamagedFileError unless the checksum matches."""
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = json.loads(file.metadata()["toolkit"])
                require_format(header["format"], path)
                found = cls({name: file.get_tensor(name) for name in file.keys()}, header["state"])  # noqa: SIM118
            is_whole = found._checksum == header["sha256"]
        except UserError:
            raise
        except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(path, "it is not a whole checkpoint") from error
        if not is_whole:
            raise DamagedFileError(path, "its checksum does not match")
        return found


def _dtype(array: Array) -> str:
    return "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"


def _bytes_of(array: Array) -> Array:
    """The bytes of an array, as a view if it is contiguous."""
    return array.ravel().view(np.uint8)


def _digest(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(_bytes_of(arrays[name]))
    return digest.hexdigest()
