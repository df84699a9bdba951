# The programs of scripts/soak, and a short run of it.

calrun_add_clients(soak)
add_test(NAME soak COMMAND /usr/bin/python3 -B -m stress.soak.run --build ${PROJECT_BINARY_DIR} --seconds 30 --kills 50 --faults 5
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
# It keeps every core busy.
set_tests_properties(soak PROPERTIES TIMEOUT 600 RUN_SERIAL ON)
