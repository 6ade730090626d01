# A user's project, which knows only the installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
find_package(plimsoll 0.1 REQUIRED)

add_executable(library_probe library_probe.cpp)
target_link_libraries(library_probe PRIVATE plimsoll::library)
target_compile_options(library_probe PRIVATE -Wall -Wextra -Wpedantic -Wno-missing-field-initializers -Werror)
set_target_properties(library_probe PROPERTIES SKIP_BUILD_RPATH ON NO_SYSTEM_FROM_IMPORTED ON)

file(GENERATE OUTPUT engine_path CONTENT $<TARGET_FILE:plimsoll::engine>)
