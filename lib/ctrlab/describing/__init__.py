"""`ctrlab init`: a guess at each column's role, as the YAML file that `prepare` takes. Read the modules in this order:

- `sampling`: some rows from all over a log, as `columns`.
- `guessing`: the roles. It asks `names` what a name suggests, and `labels`, `times`, `lists` and `features` in turn,
  and then `splitting`.
- `writing`: the guesses as YAML, with their reasons and doubts as comments.
"""
