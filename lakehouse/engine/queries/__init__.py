"""A table's query, in SQL or Polars: what identifies it, what is wrong with it, and running it."""
