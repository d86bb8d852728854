"""A warning for settings that an experiment gives to one of the compared optimizers alone."""

from collections.abc import Mapping

from toolkit.config.compose import Composer
from toolkit.config.draft import Draft
from toolkit.config.overrides import parse
from toolkit.errors import listing
from toolkit.sweep.search.space import Space


def fairness_warnings(
    drafts: Mapping[str, Draft], spaces: Mapping[str, Space], composer: Composer
) -> list[str]:
    """Warn of unsearched settings of stages, such as clipping, that another candidate also has.

    An experiment's `optimizer` section reaches only the optimizer that it was written for.
    """
    found = {}
    for name, draft in drafts.items():
        choice, given = draft.choices["optimizer"], draft.config["optimizer"]
        preset = composer.draft([parse(f"optimizer='{choice}'")]).config["optimizer"]
        others = (x for x in drafts.values() if x.choices["optimizer"] != choice)
        shared = {stage for x in others for stage in x.config["optimizer"]["chain"]} - {"lr"}
        keys = {f"optimizer.{x}" for x in shared & given.keys() if given[x] != preset.get(x)}
        for decided in (*spaces[name], *(each.key for each in draft.overrides)):
            keys.discard(".".join(decided.split(".")[:2]))
        if keys:
            found[choice] = (
                f"the experiment sets {listing(sorted(keys))} for optimizer={choice} alone. To "
                "give a setting to every candidate, put it on the command line."
            )
    return list(found.values())
