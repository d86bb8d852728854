"""A run's optimizer, with its masks, groups and schedules, as code for optax or PyTorch."""

import re
from typing import Literal

from toolkit.build.parts import make_chain
from toolkit.build.sections.patterns import Selector
from toolkit.build.sections.scheduler import Schedulers
from toolkit.build.spec import RunSpec
from toolkit.build.stored import stored_model
from toolkit.codegen.for_optax import optax_code
from toolkit.codegen.for_torch import torch_code
from toolkit.config.compose import Composer
from toolkit.data.batches import batches_in
from toolkit.storage.stored_run import StoredRun


def optimizer_code(run: StoredRun, library: Literal["optax", "torch"]) -> str:
    """The source of a module with a function `make_optimizer`. The run's data is not needed."""
    spec, model = RunSpec.from_config(run.config), stored_model(run)[0]
    selector, settings = Selector(dict(model.named_parameters())), spec.trainer
    per_epoch = batches_in(run.data.examples["train"], settings.batch_size, settings.drop_last)
    with run.code.scope({"optimizer": spec.optimizer, "scheduler": spec.scheduler}):
        chain = make_chain(spec, selector, Schedulers(Composer().presets, "min"), per_epoch)
    steps = settings.total_steps(per_epoch)
    name = re.sub(r"[^\w-]", "_", spec.choices["optimizer"])
    title = (
        f"The optimizer {name}, for {steps:,} updates on batches of {settings.batch_size:,}. To "
        "train for another length, change the numbers of steps in its schedules."
    )
    return (optax_code if library == "optax" else torch_code)(chain, selector, title)
