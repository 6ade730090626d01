# Puts the project that `engine plugins new` writes into the engine, which then needs no files beside it.
set(files "")
foreach(name CMakeLists.txt README.md make_checkpoint.py make_reference.py starter.cpp)
  set(path ${PROJECT_SOURCE_DIR}/examples/starter/${name})
  file(READ ${path} text)
  string(APPEND files "{\"${name}\", R\"file(${text})file\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
configure_file(files.cpp.in files.cpp @ONLY)

add_library(plimsoll_starter STATIC ${CMAKE_CURRENT_BINARY_DIR}/files.cpp)
target_include_directories(plimsoll_starter PUBLIC ${PROJECT_SOURCE_DIR})
