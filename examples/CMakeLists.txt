add_subdirectory(library)

# plugin/ is a project of its own. This only shows it to the linter.
add_library(example_plugin OBJECT EXCLUDE_FROM_ALL plugin/gemma3.cpp)
target_link_libraries(example_plugin PRIVATE plimsoll::sdk)
