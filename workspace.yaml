load_from:
  - python_module:
      module_name: crawl_pipeline.definitions
      attribute: code_location
      location_name: crawl-pipeline
