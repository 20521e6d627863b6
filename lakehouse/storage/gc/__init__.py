"""Deleting files that nothing needs any more. It never changes a release."""
