"""Turning a delivery's text into typed values. It works on frames, and does no I/O."""
