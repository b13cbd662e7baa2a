"""Fault-injection soak test. See docs/testing.md."""
