"""A reader for each file format. Each yields chunks of text, with `_line` and `_problem`.

Readers convert no values: that is the job of `parsing`. `reader.py` chooses among them.
"""
