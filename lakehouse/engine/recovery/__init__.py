"""Undoing, mending and tidying. Each is an amendment to a build, or a replay."""
