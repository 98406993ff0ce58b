"""The `taxonomy` section of a project file."""

from typing import Annotated

from pydantic import AfterValidator, Field

from phytoset.settings import OneOrMore, RelativePath, Settings, parse_choice

WFO = "wfo"


class ServiceUrls(Settings):
    """The endpoint of each service."""

    wfo: str = "https://list.worldfloraonline.org/matching_rest.php"
    gbif: str = "https://api.gbif.org/v2/species/match"
    plantnet: str = "https://my-api.plantnet.org/v2/identify/all"


class WfoRelease(Settings):
    """The World Flora Online release that the backbone `wfo` downloads."""

    version: str = "2026-06"
    url: str = "https://zenodo.org/records/20782718/files/_DwC_backbone_R.zip"
    checksum: str = Field(
        "md5:0e4486945cd9f7af548ca87eb9a870ed", pattern=r"^(md5|sha256):[0-9a-fA-F]+$"
    )


ServiceName = Annotated[
    str,
    AfterValidator(lambda raw_value: parse_choice("service", raw_value, ServiceUrls.model_fields)),
]


class Taxonomy(Settings):
    """The backbones, overrides and name services of a project; see docs/taxonomy.md."""

    backbones: OneOrMore[RelativePath] = []
    overrides: dict[str, str] = {}
    services: OneOrMore[ServiceName] = []
    addresses: ServiceUrls = ServiceUrls()
    wfo_release: WfoRelease = WfoRelease()

    @property
    def backbone_paths(self) -> list[str]:
        """The backbones that are local paths, as written in the project file."""
        return [backbone for backbone in self.backbones if backbone.lower() != WFO]
