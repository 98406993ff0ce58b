"""The settings of when and where to build. None of them affects what is built."""

from typing import Annotated, Any, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field, model_validator

from phytoset.settings import OneOrMore, RelativePath, Settings, parse_choice


def _check_cron(text: str) -> str:
    from croniter import croniter

    if not croniter.is_valid(text) or len(text.split()) not in (1, 5):
        raise ValueError(
            f"'{text}' is not a cron expression. For 02:00 each day, write '0 2 * * *'."
        )
    return text


def _check_timezone(name: str) -> str:
    if name not in available_timezones():
        raise ValueError(f"'{name}' is not a time zone. Give an IANA name, such as Europe/Paris.")
    return name


Url = Annotated[str, Field(pattern=r"^https?://")]
ExecutorName = Annotated[
    str, AfterValidator(lambda raw_value: parse_choice("executor", raw_value, ("local", "dask")))
]


class ScheduleSettings(Settings):
    cron: Annotated[str, AfterValidator(_check_cron)]
    timezone: Annotated[str, AfterValidator(_check_timezone)] = "UTC"

    @model_validator(mode="before")
    @classmethod
    def _expand_cron_string(cls, raw_value: Any) -> Any:
        return {"cron": raw_value} if isinstance(raw_value, str) else raw_value


class FailureHookSettings(Settings):
    command: OneOrMore[str] = []
    webhook: Url | None = None


class OpenLineageSettings(Settings):
    file: RelativePath | None = None
    url: Url | None = None
    namespace: str = "phytoset"


class AutomationSettings(Settings):
    """The keys of a project file that configure scheduling, execution and notifications."""

    executor: ExecutorName = "local"
    scheduler: str | None = None
    schedule: ScheduleSettings | None = None
    watch: bool = False
    watch_seconds: int = Field(60, ge=1)
    max_loss: float = Field(0.25, ge=0, le=1)
    on_failure: FailureHookSettings = FailureHookSettings()
    openlineage: OpenLineageSettings = OpenLineageSettings()

    @model_validator(mode="after")
    def _check_scheduler(self) -> Self:
        if self.executor == "dask" and not self.scheduler:
            raise ValueError("`executor: dask` needs a `scheduler`, such as tcp://node1:8786.")
        return self
