"""From a source's deliveries to the rows of each partition of the table that reads it.

The ledger keeps every delivered row, typed, queried and judged (`intake`). Of the rows that share
a key, one version wins (`resolve`). A partition's feed records what that leaves it (`feeds`).
"""
