# The programs of scripts/bench-scale. Its idle clients are the soak test's.

calrun_add_clients(scale)
add_dependencies(scale_programs soak_programs)
