"""A reader for each format. Each gives chunks of text columns, with `_line` and `_problem`."""
