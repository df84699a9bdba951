"""Tests that load the service: fuzzers, random calls, a soak and many clients."""
