"""What is done to a lake besides building it: checks, replays, overrules, repair and upkeep.

An operation that alters the lake returns a `Change`, and the engine publishes it. None commits.
"""
