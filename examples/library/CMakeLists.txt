# Each file here is a program, example_NAME. The folder also builds by itself, against an installation.
cmake_minimum_required(VERSION 3.25)
project(plimsoll_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(plimsoll REQUIRED)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE plimsoll::library)
endforeach()
