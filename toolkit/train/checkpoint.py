"""A snapshot of training, and its form as a safetensors file."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from toolkit.backend import Array
from toolkit.errors import UserError

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    """Host arrays named `<section>/<name>`, and the loop's state as JSON.

    The sections are `weights`, `statistics`, `optimizer` and, where the chain keeps weights of its
    own for evaluation, `averaged`.
    """

    arrays: dict[str, Array]
    state: dict[str, Any]

    @property
    def step(self) -> int:
        return int(self.state["step"])

    def section(self, section: str) -> dict[str, Array]:
        prefix = f"{section}/"
        return {
            name.removeprefix(prefix): x
            for name, x in self.arrays.items()
            if name.startswith(prefix)
        }

    @property
    def weights_sha256(self) -> str:
        """Of the bytes of the weights, in the order of their names."""
        digest = hashlib.sha256()
        for _, array in sorted(self.section("weights").items()):
            digest.update(array.tobytes())
        return digest.hexdigest()

    def to_bytes(self) -> bytes:
        # One metadata entry, since safetensors writes several in an order that varies.
        header = json.dumps({"format": FORMAT, "state": self.state}, allow_nan=False)
        return safetensors.numpy.save(self.arrays, {"toolkit": header})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["toolkit"])
            if header["format"] > FORMAT:
                raise UserError(
                    f"{path} has format {header['format']}, and this version reads up to "
                    f"{FORMAT}. Upgrade experiment-toolkit."
                )
            return cls({name: file.get_tensor(name) for name in file.keys()}, header["state"])  # noqa: SIM118
