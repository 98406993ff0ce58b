"""Finds a baseline's class, and describes a run. Only the requested method is imported."""

from pathlib import Path

from phytoset.counting import BASELINE_SWITCHES, DEFAULT_PROMPT_FORMS
from phytoset.counting.baselines.base import BaselineCounter
from phytoset.counting.baselines.published import find_checkpoint_files
from phytoset.counting.registry import BASELINE_LOADERS
from phytoset.pretrained import resolve_weights
from phytoset.training.config import ModelConfig


def get_counter_class(method: str) -> type[BaselineCounter]:
    """Import and return the class of `method`, a key of `BASELINE_SWITCHES`."""
    return BASELINE_LOADERS[method]()


def find_weight_files(config: ModelConfig) -> list[Path]:
    """Return the pretrained and checkpoint files that `config` needs, downloading if necessary."""
    sources = get_counter_class(config.method).get_weight_sources(config)
    return [*map(resolve_weights, sources), *find_checkpoint_files(config)]


def describe_deviations(config: ModelConfig) -> list[str]:
    """Return a short phrase for each difference between `config` and the published method."""
    counter_class = get_counter_class(config.method)
    plan, sources = counter_class.get_plan(config), counter_class.get_weight_sources(config)
    phrases = [f"{plan.steps} steps of {plan.batch_size}"] if plan.steps else []
    if plan.is_reduced:
        phrases.append(f"{plan.image_size} px")
        if plan.width_divisor > 1:
            phrases.append(f"1/{plan.width_divisor} width")
        phrases += counter_class.reduced_deviations
    if sources and sources != (counter_class.paper_weights,):
        phrases.append("starts from " + " and ".join(Path(source).name for source in sources))
        if sources == counter_class.fallback_weights:
            phrases[-1] += f" in place of {Path(counter_class.paper_weights).name}"
            phrases += counter_class.fallback_deviations
    switches = counter_class.get_switches(config)
    phrases += [f"no {name}" for name in BASELINE_SWITCHES[config.method] if name not in switches]
    if config.method in DEFAULT_PROMPT_FORMS:
        phrases.append(
            f"prompt {config.options.get('prompt', DEFAULT_PROMPT_FORMS[config.method])}"
        )
    if "checkpoint" in config.options:
        return [f"checkpoint {Path(config.options['checkpoint']).name}", *phrases]
    return [*phrases, *counter_class.deviations]
