"""A workload in PyTorch: its weights and data on a device, and the loss of a batch."""

import functools
from collections.abc import Callable

import torch
from torch.nn import functional as f

from benchmarks import torch_models
from benchmarks.gpu.workloads import Workload, examples
from toolkit import nn


@functools.cache
def _initialised(workload: Workload) -> nn.Module:
    """The toolkit's model with its first weights, which for a large one take seconds to draw."""
    return workload.model().init(0)


class Problem:
    """A row whose loss PyTorch can compile whole. Subclasses leave out what it cannot."""

    def __init__(self, workload: Workload, device: str, precision: str) -> None:
        self.device, self.precision, self.workload = device, precision, workload
        model, data = _initialised(workload), examples(workload)
        self.params = {
            name: torch.nn.Parameter(torch_models.as_torch(x).to(device))
            for name, x in model.parameters().items()
        }
        self.inputs, self.targets = self.held(data.inputs), self.held(data.targets)
        self.prepare(model)

    def held(self, array: object) -> torch.Tensor:
        """Copy an array to the device, for good: reduce-overhead copies any other at each step."""
        tensor = torch.as_tensor(array).to(self.device)
        torch._dynamo.mark_static_address(tensor, guard=False)
        return tensor

    def prepare(self, model: nn.Module) -> None:
        """Set up what the loss needs besides weights and data."""
        self.loss_of = torch_models.cnn if isinstance(model, nn.CNN) else torch_models.mlp

    def batch(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.inputs.index_select(0, rows), self.targets.index_select(0, rows)

    def autocast(self) -> torch.autocast:
        is_mixed = self.precision == "bfloat16"
        return torch.autocast(self.device, torch.bfloat16, is_mixed, cache_enabled=False)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """The part that torch.compile is given."""
        return self.loss_of(self.params, *self.batch(rows))

    def loss(self, forward: Callable, rows: torch.Tensor, place: int | None) -> torch.Tensor:
        """The loss of a batch, by `self.forward` or its compiled form.

        `place` is the batch's number in the epoch. It is None in a graph, which serves all batches.
        """
        with self.autocast():
            return forward(rows)


class Decoder(Problem):
    def prepare(self, model: nn.Module) -> None:
        size = model.layers[0].attention.head_size
        self.loss_of = functools.partial(
            torch_models.lm,
            heads=len(self.params["layers.0.attention.qkv.weight"]) // size - 2,
            turns=self.held(torch_models.turns(self.workload.shape[1], size)),
            attend=torch_models.attend if self.precision == "bfloat16" else _attend_in_float32,
        )


def _attend_in_float32(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """The only fused kernel for float32, the memory-efficient one, lacks `enable_gqa`."""
    key, value = key.expand_as(query), value.expand_as(query)
    return f.scaled_dot_product_attention(query, key, value, is_causal=True)


class ResNet(Problem):
    def prepare(self, model: nn.Module) -> None:
        running = {
            name.removesuffix(".norm.weight"): (
                self.held(torch.zeros(len(x))),
                self.held(torch.ones(len(x))),
            )
            for name, x in self.params.items()
            if name.endswith(".norm.weight")
        }
        self.loss_of = functools.partial(torch_models.resnet, running=lambda name, _: running[name])


class TabM(Problem):
    def prepare(self, model: nn.Module) -> None:
        edges = torch.tensor(model.embedding.edges.data)
        self.loss_of = functools.partial(
            torch_models.tabm, edges=self.held(edges), widths=self.held(edges.diff())
        )


class Lstm(Problem):
    """cuDNN's LSTM, with its weights in one buffer. torch.compile gets the layers after it."""

    def prepare(self, model: nn.Module) -> None:
        features, size = self.workload.shape[2], self.params["layers.0.weight_hh"].shape[1]
        self.lstm = torch.nn.LSTM(features, size, batch_first=True).to(self.device)
        self.start = (torch.zeros(1, self.workload.shape[0], size, device=self.device),) * 2
        for name, param in self.lstm.named_parameters():
            key = f"layers.0.{name.removesuffix('_l0')}"
            param.detach().copy_(self.params[key].detach())
            self.params[key] = param

    def forward(self, rows: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
        logits = f.linear(last[0], self.params["layers.2.weight"], self.params["layers.2.bias"])
        return f.cross_entropy(logits, self.targets.index_select(0, rows))

    def loss(self, forward: Callable, rows: torch.Tensor, place: int | None) -> torch.Tensor:
        with self.autocast():
            return forward(rows, self.lstm(self.inputs.index_select(0, rows), self.start)[1][0])


class Ctc(Problem):
    """CTC in either of PyTorch's forms. torch.compile gets the layers before it.

    PyTorch's own kernel takes lengths from the host, so no graph can hold it. cuDNN's takes them
    from the device.
    """

    def prepare(self, model: nn.Module) -> None:
        size, lengths = self.workload.shape[0], (self.targets > 0).sum(1)
        self.targets, self.lengths = self.held(self.targets.clamp(0)), self.held(lengths.int())
        self.host_lengths = lengths.view(-1, size).tolist()
        frames = -(-self.workload.shape[1] // 2)
        self.frames = torch.full((size,), frames, dtype=torch.int32, device=self.device)

    def forward(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Log-probabilities [T, N, C], and padded targets [N, S]."""
        inputs, targets = self.batch(rows)
        logits = torch_models.ctc_logits(self.params, inputs)
        return logits.transpose(0, 1).log_softmax(-1, dtype=torch.float32), targets

    def loss(self, forward: Callable, rows: torch.Tensor, place: int | None) -> torch.Tensor:
        with self.autocast():
            logs, targets = forward(rows)
        if place is None:
            return self.cudnn_loss(logs, targets, self.lengths.index_select(0, rows))
        return self.native_loss(logs, targets, place)

    def native_loss(self, logs: torch.Tensor, targets: torch.Tensor, place: int) -> torch.Tensor:
        return f.ctc_loss(logs, targets, [len(logs)] * len(targets), self.host_lengths[place])

    def cudnn_loss(
        self, logs: torch.Tensor, targets: torch.Tensor, lengths: torch.Tensor
    ) -> torch.Tensor:
        # cuDNN wants the labels end to end. Padding goes to a first slot, which is cut off.
        labels = targets.flatten().int()
        is_label = labels > 0
        slots = labels.new_zeros(len(labels) + 1).scatter_(0, is_label.cumsum(0) * is_label, labels)
        given = logs.contiguous(), slots[1:].clone(), self.frames, lengths
        if self.device == "cpu":
            return f.ctc_loss(logs, given[1][: lengths.sum()], *given[2:])
        # `ctc_loss` would reach the same op, but copies to the host while it chooses one.
        each = torch.ops.aten._cudnn_ctc_loss.Tensor(*given, 0, True, False)[0]
        return (each / lengths).mean()


PROBLEMS = {
    "tiny": Problem,
    "mlp": Problem,
    "cnn": Problem,
    "lm": Decoder,
    "resnet": ResNet,
    "lstm": Lstm,
    "ctc": Ctc,
    "tabm": TabM,
    "large_lm": Decoder,
}
