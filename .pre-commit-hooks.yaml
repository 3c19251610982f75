- id: lingsched-check
  name: lingsched check
  description: Look for mistakes in training plans. It loads no framework.
  entry: lingsched check --lint-only
  language: python
  # Most YAML files are no plans. A project that names its plans otherwise sets `files` itself.
  files: (^|/)plan\.(ya?ml|json)$
