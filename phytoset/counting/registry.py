"""The registry of counters. A loader's imports count towards its own model's code version only."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from phytoset.counting.backend import CounterBackend
from phytoset.counting.options import StepOptions, create_baseline_options_type
from phytoset.errors import suggest_choice
from phytoset.files import hash_file, hash_values
from phytoset.pretrained import DINOV2
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.model_spec import ModelSpec
from phytoset.training.plugins import find_plugin_spec, list_plugins

if TYPE_CHECKING:
    from phytoset.counting.baselines.base import BaselineCounter

type BaselineClass = type[BaselineCounter]
PLUGIN_GROUP = "phytoset.counters"


def load_constant() -> CounterBackend:
    from phytoset.counting import constant

    return constant


def load_phytocount() -> CounterBackend:
    from phytoset.counting import phytocount

    return phytocount


def load_baseline_backend() -> CounterBackend:
    from phytoset.counting.baselines import counter

    return counter


def load_famnet() -> BaselineClass:
    from phytoset.counting.baselines.famnet import FamNet

    return FamNet


def load_bmnet() -> BaselineClass:
    from phytoset.counting.baselines.bmnet import BMNet

    return BMNet


def load_safecount() -> BaselineClass:
    from phytoset.counting.baselines.safecount import SafeCount

    return SafeCount


def load_spdcnet() -> BaselineClass:
    from phytoset.counting.baselines.spdcnet import SpdcNet

    return SpdcNet


def load_loca() -> BaselineClass:
    from phytoset.counting.baselines.loca import Loca

    return Loca


def load_dave() -> BaselineClass:
    from phytoset.counting.baselines.dave import Dave

    return Dave


def load_countr() -> BaselineClass:
    from phytoset.counting.baselines.countr import CounTR

    return CounTR


def load_cacvit() -> BaselineClass:
    from phytoset.counting.baselines.cacvit import CacVit

    return CacVit


def load_tasselnetv4() -> BaselineClass:
    from phytoset.counting.baselines.tasselnetv4 import TasselNet

    return TasselNet


def load_counting_detr() -> BaselineClass:
    from phytoset.counting.baselines.counting_detr import CountingDetr

    return CountingDetr


def load_countgd() -> BaselineClass:
    from phytoset.counting.baselines.countgd import CountGD

    return CountGD


def load_groundingrec() -> BaselineClass:
    from phytoset.counting.baselines.groundingrec import GroundingRec

    return GroundingRec


def _hash_dinov2_weights(config: ModelConfig, paths: ModelPaths) -> str:
    return hash_file(DINOV2.resolve_weights_file(paths.backbone_path))


def _hash_baseline_weights(config: ModelConfig, paths: ModelPaths) -> str:
    from phytoset.counting.baselines.registry import find_weight_files

    return hash_values([hash_file(path) for path in find_weight_files(config)])


def _describe_baseline_deviations(config: ModelConfig) -> list[str]:
    from phytoset.counting.baselines.registry import describe_deviations

    return describe_deviations(config)


BASELINE_LOADERS: dict[str, Callable[[], BaselineClass]] = {
    "famnet": load_famnet,
    "bmnet": load_bmnet,
    "safecount": load_safecount,
    "spdcnet": load_spdcnet,
    "loca": load_loca,
    "dave": load_dave,
    "countr": load_countr,
    "cacvit": load_cacvit,
    "tasselnetv4": load_tasselnetv4,
    "counting-detr": load_counting_detr,
    "countgd": load_countgd,
    "groundingrec": load_groundingrec,
}
COUNTER_SPECS: dict[str, ModelSpec[CounterBackend]] = {
    "constant": ModelSpec(load_backend=load_constant),
    "phytocount": ModelSpec(
        load_backend=load_phytocount,
        options_type=StepOptions,
        hash_pretrained_weights=_hash_dinov2_weights,
    ),
    **{
        method: ModelSpec(
            load_backend=load_baseline_backend,
            other_loaders=(load_network,),
            options_type=create_baseline_options_type(method),
            hash_pretrained_weights=_hash_baseline_weights,
            describe_deviations=_describe_baseline_deviations,
        )
        for method, load_network in BASELINE_LOADERS.items()
    },
}


def get_counter_spec(method: str) -> ModelSpec[CounterBackend]:
    """Return the built-in or plug-in `method`. Raise `ValueError` if there is none."""
    if spec := COUNTER_SPECS.get(method) or find_plugin_spec(method, PLUGIN_GROUP, CounterBackend):
        return spec
    hint = suggest_choice(method, [*COUNTER_SPECS, *list_plugins(PLUGIN_GROUP)])
    raise ValueError(f"unknown model '{method}'. {hint}")
