"""The commands, in files named for them. `lakehouse.cli` lists them for `--help`."""
