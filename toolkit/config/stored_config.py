"""A run's own config.yaml as an experiment file."""

from collections.abc import Callable, Collection

from toolkit.config.overrides import escaped
from toolkit.settings import Config

STORED = "_stored_"
"""The key that marks an experiment as one whose sections are complete."""

COMPONENTS = ("data", "model", "loss", "optimizer", "scheduler", "backend")


def as_experiment(config: Config, exists: Callable[[str], bool]) -> Config:
    """Convert a run's config to an experiment. It keeps the choices whose option still `exists`."""
    config = escaped(config)
    choices, backend = config.pop("choices"), config.get("backend", {})
    del config["format"]
    # These are records of where the run was carried out, and of the study that it was part of.
    for key in ["ranks"] if backend.get("name") == "cupy" else ["ranks", "device", "tf32", "graph"]:
        backend.pop(key, None)
    for key in ("thresholds", "score_test"):
        config.get("trainer", {}).pop(key, None)
    if isinstance(hydra := config.get("hydra"), dict) and isinstance(hydra.get("job"), dict):
        hydra["job"].pop("config_name", None)
    # The model chose these, and another one would choose otherwise.
    data = config.get("data", {})
    if choices.get("model") in ("tabular", "tabm") and data.get("one_hot") is False:
        # Imported here because `--help` reads this module, and must not wait for NumPy.
        from toolkit.data.tables.settings import MAX_LEVELS, Choices

        data["one_hot"] = None
        data["max_levels"] = (
            Choices.max_levels if data["max_levels"] == MAX_LEVELS else data["max_levels"]
        )
    options = {x: choices[x] for x in COMPONENTS if exists(f"{x}/{choices.get(x)}")}
    defaults = [{f"override /{group}": name} for group, name in options.items()]
    return {"defaults": defaults, STORED: True, **config}


def without_choices(config: Config, kept: Collection[str]) -> Config:
    """Drop the presets' sections and groups, so that what a run removed does not come back."""
    dropped = {"data", "model", "loss", "scheduler"} - set(kept)
    config = {key: value for key, value in config.items() if key not in dropped}
    if "optimizer" not in kept:
        config["optimizer"] = config["optimizer"] | {"groups": {}}
    return config
