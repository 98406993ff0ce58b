"""The directory that holds a project's tables, images, releases and catalogues."""

from phytoset.store.layout import Store

__all__ = ["Store"]
