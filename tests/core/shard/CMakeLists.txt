plimsoll_test(shard plimsoll_runtime plimsoll_cpu plimsoll_group)

add_executable(shard_probe shard_probe.cpp)
target_compile_options(shard_probe PRIVATE -O0)
target_link_libraries(shard_probe PRIVATE plimsoll_runtime plimsoll_cpu plimsoll_group)
add_dependencies(shard_probe ${PLIMSOLL_PLUGIN_TARGETS})
