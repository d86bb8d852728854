"""The search ranges of an optimizer. A preset's apply only if the chain scales updates alike."""

from typing import Any

from toolkit.build.sections.stage_specs import STAGES, built_in_stages
from toolkit.config.compose import Composer
from toolkit.config.draft import Draft
from toolkit.settings import Config, dotted

# Nothing says how large the updates of a user's own stage are.
_ANY_RATE = "tag(log, interval(1e-5, 1.0))"


def optimizer_ranges(draft: Draft, composer: Composer) -> Config:
    """The entries of `optimizer.search`, with those that follow from a changed chain's stages."""
    config = draft.resolved(without=["study"])["optimizer"]
    entries = dotted(config.get("search") or {})
    preset, inherited = _ranged_preset(draft.choices["optimizer"], composer)
    if not inherited:
        return entries
    given = {each.key.removeprefix("optimizer.search.") for each in draft.overrides}
    if "optimizer.search" in given and not entries:
        return {}
    own = {key: x for key, x in entries.items() if key in given or x != inherited.get(key)}
    own |= dict.fromkeys(inherited.keys() - entries.keys())
    if _scaling(config) == _scaling(preset):
        added = [name for name in config["chain"] if name not in preset["chain"]]
        return _of_settings(added, config, composer) | entries | own
    return _of_rate(config, composer) | _of_settings(config["chain"], config, composer) | own


def _ranged_preset(name: str, composer: Composer) -> tuple[Config, Config]:
    """A preset as far as the last file that gives it ranges, and those ranges."""
    preset: Config = {"chain": ["lr"]}
    ranged = preset
    for layer in composer.layers("optimizer", name):
        preset = preset | (own := layer.get("optimizer") or {})
        ranged = preset if own.get("search") else ranged
    return ranged, _ranges(name, composer)


def _scaling(config: Config) -> list[str]:
    """The stages of a chain that may change the size of an update."""
    stages = built_in_stages(config.get("custom"))
    return [name for name in config["chain"] if name not in stages or stages[name].rates]


def _of_rate(config: Config, composer: Composer) -> Config:
    """The ranges of the preset that ends as this chain does, for the rate and decoupled decay."""
    chain, scaling = config["chain"], _scaling(config)
    if scaling and scaling[-1] not in built_in_stages(config.get("custom")):
        return {"lr": _ANY_RATE}
    preset = STAGES[scaling[-1]].rates if scaling else "sgd"
    ranges = _ranges(preset, composer)
    if "lr" not in ranges:
        # The preset fixes its rate, which suits a chain that finds each step's length itself.
        is_found = any(STAGES[name].sets_rate for name in chain if name in STAGES)
        fixed = [composer.presets("optimizer", preset)["lr"]]
        ranges["lr"] = fixed if is_found else _ranges("sgd", composer)["lr"]
    is_decoupled = scaling and "weight_decay" in chain[chain.index(scaling[0]) :]
    wanted = ["lr", "weight_decay"] if is_decoupled and config["weight_decay"] else ["lr"]
    return {key: ranges[key] for key in wanted if key in ranges}


def _of_settings(names: list[str], config: Config, composer: Composer) -> Config:
    """The ranges of these stages' own settings, unless a stage is off."""
    stages, found = built_in_stages(config.get("custom")), dict[str, Any]()
    for name in names:
        if name in stages and (preset := stages[name].rates or stages[name].ranges):
            ranges = _ranges(preset, composer).items() if config.get(name) else ()
            found |= {key: x for key, x in ranges if key.partition(".")[0] == name}
    return found


def _ranges(preset: str, composer: Composer) -> dict[str, Any]:
    return dotted(composer.presets("optimizer", preset).get("search") or {})
