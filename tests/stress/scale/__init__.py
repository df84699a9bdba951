"""The benchmark of many idle clients and many live objects."""
