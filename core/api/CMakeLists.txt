plimsoll_library(api plimsoll_job plimsoll_runtime)

add_subdirectory(shared)
