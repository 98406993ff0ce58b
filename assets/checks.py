"""Asset checks. A blocking one runs before publication; a warning reports on the outputs."""

from collections.abc import Mapping, Sequence

import dagster as dg
import pandas as pd

from phytoset.errors import CheckResult
from phytoset.schema.expectations import get_suite_name
from phytoset.store.stages import Outputs

from .metadata import build_preview, to_asset_key

READABLE_FILES_CHECK = "all_files_readable"
PUBLISHED_LEAKS_CHECK = "published_split_has_no_leak"
WARNING_DESCRIPTIONS = {
    READABLE_FILES_CHECK: "Every image and label file of the source can be read.",
    PUBLISHED_LEAKS_CHECK: "A published val or test set shares nothing with train.",
}
MAX_NAMED_FILES = 3


def build_suite_specs(asset: str, tables: Sequence[str]) -> list[dg.AssetCheckSpec]:
    """Return a blocking check for the expectation suite of each of the asset's `tables`."""
    suites = {get_suite_name(table): f"The expectation suite of `{table}`." for table in tables}
    return build_check_specs(asset, suites)


def build_check_specs(asset: str, descriptions: Mapping[str, str]) -> list[dg.AssetCheckSpec]:
    """Return a blocking check for each name in `descriptions`."""
    return [
        dg.AssetCheckSpec(name, asset=to_asset_key(asset), description=description, blocking=True)
        for name, description in descriptions.items()
    ]


def convert_check_result(key: dg.AssetKey, result: CheckResult) -> dg.AssetCheckResult:
    """Return `result` as the result of a check of the asset `key`."""
    return dg.AssetCheckResult(
        asset_key=key, check_name=result.name, passed=result.passed, description=result.detail
    )


def build_warning_spec(asset: str, name: str) -> dg.AssetCheckSpec:
    """Return the non-blocking check `name` of `asset`."""
    return dg.AssetCheckSpec(
        name, asset=to_asset_key(asset), description=WARNING_DESCRIPTIONS[name]
    )


def check_readable_files(source: Outputs) -> dg.AssetCheckResult:
    """Warn of the files that a source's reader rejected as unreadable."""
    rejections = source["rejections"].read()
    is_unreadable = rejections["reason"].str.startswith("unreadable")
    offenders = rejections.loc[is_unreadable, ["file", "reason", "detail"]]
    examples = (
        f"{file}: {detail}" for file, _, detail in offenders.head(MAX_NAMED_FILES).to_numpy()
    )
    description = (
        f"Unreadable files, which the release lacks: {len(offenders):,}. {' '.join(examples)}"
    )
    return _build_warning(READABLE_FILES_CHECK, offenders, description)


def check_published_leaks(leaks: Outputs) -> dg.AssetCheckResult:
    """Warn of the leaks of a published split, which phytoset keeps as it is."""
    offenders = leaks["leaks"].read()
    lines = (
        f"{finding}: {count:,} {split} images; {detail}."
        for finding, split, count, detail in offenders.to_numpy()
    )
    return _build_warning(PUBLISHED_LEAKS_CHECK, offenders, " ".join(lines))


def _build_warning(name: str, offenders: pd.DataFrame, description: str) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=name,
        passed=offenders.empty,
        severity=dg.AssetCheckSeverity.WARN,
        description=WARNING_DESCRIPTIONS[name] if offenders.empty else description,
        metadata={} if offenders.empty else build_preview("findings", offenders, len(offenders)),
    )
