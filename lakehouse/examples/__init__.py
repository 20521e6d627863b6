"""Projects that use the public API alone."""
