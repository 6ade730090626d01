plimsoll_test(kernels plimsoll_cpu plimsoll_reference)
set(emulated emulated_avx512.cpp emulated_avx512_dots.cpp emulated_avx_vnni_dots.cpp)
target_sources(test_kernels PRIVATE tested_sets.cpp ${emulated})
# Optimised, the unrolled kernels take minutes to compile. Integer sums wrap around, as the instructions' do.
set_source_files_properties(${emulated} PROPERTIES COMPILE_OPTIONS "-Og;-fwrapv;-fno-sanitize=all;-Wno-psabi")

add_executable(bench_kernels kernels_bench.cpp)
target_compile_options(bench_kernels PRIVATE -O0)
target_link_libraries(bench_kernels PRIVATE plimsoll_cpu benchmark::benchmark)

add_executable(bench_ceilings ceilings_bench.cpp)
target_link_libraries(bench_ceilings PRIVATE plimsoll_cpu)

plimsoll_add_subdirectories(.)
