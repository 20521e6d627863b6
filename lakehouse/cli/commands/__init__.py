"""The commands, in files named for them. `lakehouse.cli.app` lists them for `--help`.

Each one parses, calls and prints. Its docstring is its help, and it returns its exit status.
"""
