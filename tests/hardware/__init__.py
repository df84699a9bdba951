"""The hardware check. See docs/hardware-check.md. It runs on Python 3.8, with the standard library alone."""
