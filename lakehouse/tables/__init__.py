"""Declarations: plain, frozen data that says what a project's tables are. No I/O happens here."""
