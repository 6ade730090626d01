plimsoll_test(schedule plimsoll_schedule)
set_source_files_properties(fairness_test.cpp simulation_test.cpp PROPERTIES COMPILE_OPTIONS -O1)

plimsoll_add_subdirectories(.)
