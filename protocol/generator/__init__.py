"""Writes an API's stubs, handlers and coverage list from the vendor's headers and our annotations."""
