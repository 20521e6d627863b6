"""The commands, in files named for them. `lakehouse.cli` lists them for `--help`.

Each one parses, calls and prints. Its docstring is its help, and it returns its exit status.
"""
