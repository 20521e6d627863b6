"""What is done to a lake besides building it: checks, replays, overrules, repair and upkeep.

An operation that makes a release hands a `Change` to the engine, which publishes it. Only erasure
and repair also rewrite earlier releases.
"""
