# What find_package(plimsoll) reads. It needs no other package.
include(${CMAKE_CURRENT_LIST_DIR}/plimsoll-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/AddPlugin.cmake)
