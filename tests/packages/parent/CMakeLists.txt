# A user's project, which fetches Plimsoll from the git URL in REPOSITORY.
cmake_minimum_required(VERSION 3.25)
project(parent VERSION 7 LANGUAGES CXX)

# Names that Plimsoll must leave free.
foreach(name engine llama whisper)
  add_custom_target(${name})
endforeach()

include(FetchContent)
FetchContent_Declare(plimsoll GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
FetchContent_MakeAvailable(plimsoll)

add_library(unrelated STATIC unrelated.cpp)
install(TARGETS unrelated)

add_executable(chat ${plimsoll_SOURCE_DIR}/examples/library/stream_chat.cpp)
target_link_libraries(chat PRIVATE plimsoll::library)
plimsoll_add_plugin(llama ${plimsoll_SOURCE_DIR}/plugins/llama/llama.cpp)
file(GENERATE OUTPUT engine_path_$<CONFIG> CONTENT $<TARGET_FILE:plimsoll::engine>)
