- id: envdoctor
  name: envdoctor
  description: Scan the project's environment for native libraries that conflict.
  entry: envdoctor scan --cache
  language: python
  pass_filenames: false
  # A scan takes seconds, so it runs only for a commit that can change what is installed.
  files: |
    (?ix)(^|/)(
      pyproject\.toml | setup\.(py|cfg) | pixi\.toml | pylock(\.[^/]+)?\.toml | Pipfile(\.lock)?
      | (uv|poetry|pixi|pdm)\.lock | (environment|conda-lock)[^/]*\.ya?ml
      | [^/]*(requirements|constraints)[^/]*\.(txt|in) | requirements/[^/]+\.(txt|in)
    )$
