"""A small checklist, and a factory for backbones."""

from phytoset.taxonomy.backbones import open_backbones
from phytoset.taxonomy.settings import Taxonomy

CHECKLIST_CSV = """\
Kingdom,Phylum,Class,Order,Family,Genus,Species,Synonyms
Plantae,Tracheophyta,Magnoliopsida,Rosales,Rosaceae,Malus,Malus domestica,Pyrus malus|Malus pumila
Plantae,Tracheophyta,Magnoliopsida,Rosales,Rosaceae,Fragaria,Fragaria x ananassa Duchesne,
Plantae,Tracheophyta,Magnoliopsida,Malpighiales,Salicaceae,Populus,Populus nigra,
Plantae,Tracheophyta,Magnoliopsida,Malpighiales,Salicaceae,Populus,alba,
Plantae,Tracheophyta,Magnoliopsida,Brassicales,Brassicaceae,Capsella,bursa-pastoris,
Plantae,Tracheophyta,Lycopodiopsida,Isoetales,Isoetaceae,Isoetes,Isoetes lacustris,
Plantae,Tracheophyta,Magnoliopsida,Rosales,Moraceae,Morus,Morus alba,
Plantae,Tracheophyta,Magnoliopsida,Rosales,Moraceae,Morus,Morus microphylla,
Animalia,Chordata,Aves,Suliformes,Sulidae,Morus,Morus bassanus,
"""


def open_test_backbones(directory, *files):
    return open_backbones(Taxonomy(backbones=[str(file) for file in files]), directory, directory)
