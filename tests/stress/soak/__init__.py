"""The soak test: clients that check their results, under random kills and stops."""
