load_from:
  - python_module:
      module_name: lakehouse.definitions
      location_name: lakehouse
