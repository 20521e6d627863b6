"""Monitoring of a lake's health over time: probes, objectives, alerts and metrics.

It reads releases and keeps a small state of its own. It never builds or holds a partition.
"""
