"""Makes a partition's rows, validates them, and writes those that pass.

`strategies` has all that differs between kinds of table. Files land in their table's folder, where
no reader looks until a release names them.
"""
