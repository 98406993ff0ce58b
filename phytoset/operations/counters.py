"""Loading a project's current counting model, for use on new images."""

from typing import TYPE_CHECKING

from phytoset.errors import InputError
from phytoset.execution.counting_model import CountingModel
from phytoset.execution.promotion import get_current_weights
from phytoset.store import Store

if TYPE_CHECKING:
    from phytoset.project import Project


def project_model(project: Project, store: Store, name: str | None = None) -> CountingModel:
    """Return a model with its current weights and the current release's exemplars.

    Args:
        project: A counting project.
        store: The store that it was built into.
        name: One of its `models`; by default, the first that is not `constant`.
    """
    settings = project.settings
    if settings.task != "counting":
        raise InputError(f"{project.file} trains classifiers. Use `phytoset identify`.")
    name = name or settings.default_counting_model
    project.require_model(name)
    release = store.get_release()
    weights = get_current_weights(store, name)
    taxa = store.read_table(release.id, "taxa").dropna(subset="accepted_name")
    accepted_names = dict(zip(taxa["name"].str.casefold(), taxa["accepted_name"], strict=True))
    return CountingModel(name, weights.path, project.backbone_path, release, accepted_names)
