"""Example projects, for the demo, the manual and the tests. They use only the public API."""
