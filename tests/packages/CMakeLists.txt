# The tests build these as projects of their own. This only shows them to the linter.
add_library(package_users OBJECT EXCLUDE_FROM_ALL consumer/library_probe.cpp parent/unrelated.cpp)
target_link_libraries(package_users PRIVATE plimsoll::library)
