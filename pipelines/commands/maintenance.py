"""Commands that change the store between builds."""

from collections import defaultdict
from typing import Annotated

import typer

from phytoset.progress import logger

from ..output import print_frame, print_rows
from ..paths import DEFAULT_PROJECT_FILE, open_store
from .options import ProjectOption, ReleaseOption, StoreOption


def tag(
    name: Annotated[str, typer.Argument(help="The tag, such as v1 or paper-2027.")],
    delete: Annotated[bool, typer.Option("--delete", help="Remove the tag instead.")] = False,
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    release: ReleaseOption = None,
) -> None:
    """Tag a release, by default the current one. `gc` keeps all files of a tagged release."""
    from phytoset.operations.tags import add_tag, delete_tag

    if delete:
        delete_tag(open_store(project, store), name)
    else:
        print(add_tag(open_store(project, store), name, release))


def accept(project: ProjectOption = DEFAULT_PROJECT_FILE, store: StoreOption = None) -> None:
    """Accept the loss of images or instances that stopped the last build."""
    from phytoset.operations.inventory import accept_losses

    accepted = accept_losses(open_store(project, store))
    logger.info(
        "Accepted: %s.", "; ".join(accepted) or "nothing, as no loss stopped the last build"
    )


def withdraw(
    images: Annotated[list[str], typer.Argument(help="Image paths or ids, or source names.")],
    reason: Annotated[str, typer.Option(help="The reason to record.")] = "Withdrawn.",
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
) -> None:
    """Permanently delete images, their copies and crops, and list the models trained on them."""
    from phytoset.lineage.trace import find_images_to_withdraw
    from phytoset.operations import withdraw

    opened_store = open_store(project, store)
    image_ids = {
        image_id for name in images for image_id in find_images_to_withdraw(opened_store, name)
    }
    affected_models = withdraw.withdraw(opened_store, image_ids, reason)
    print_frame(affected_models[["model", "weights_id", "release_id", "withdrawn_images"]])
    logger.info(
        "Images withdrawn: %d, with their copies. Run `phytoset build` for a release without them. "
        "Sources and exports are not modified; `phytoset trace` lists the exports.",
        len(image_ids),
    )


def gc(
    keep: Annotated[int, typer.Option(min=0, help="Number of newest releases to retain.")] = 5,
    delete: Annotated[bool, typer.Option("--delete", help="Delete the listed files.")] = False,
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
) -> None:
    """List the images, weights and caches that no retained release needs; --delete deletes them."""
    from phytoset.operations.gc import collect

    sizes = defaultdict(list)
    for garbage in collect(open_store(project, store), keep, delete):
        sizes[garbage.kind].append(garbage.bytes)
    rows = [(kind, len(values), sum(values)) for kind, values in sizes.items()]
    print_rows(["kind", "files", "bytes"], rows)
    logger.info(
        "Deleted." if delete else "Nothing was deleted. --delete permanently deletes these."
    )


COMMANDS = [tag, accept, withdraw, gc]
