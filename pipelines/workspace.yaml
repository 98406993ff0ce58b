# PHYTOSET_PROJECT names the project file (default ./phytoset.yaml), and PHYTOSET_STORE the store.
load_from:
  - python_module:
      module_name: phytoset.pipelines.definitions
      attribute: defs
      location_name: phytoset
