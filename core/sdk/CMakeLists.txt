# Through this link, plugins in the tree spell an include as those outside it do: <plimsoll/sdk/plugin.hpp>.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/include/plimsoll)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR}/include/plimsoll/sdk SYMBOLIC)

add_library(plimsoll_sdk INTERFACE)
add_library(plimsoll::sdk ALIAS plimsoll_sdk)
target_include_directories(plimsoll_sdk INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/include>)
target_compile_features(plimsoll_sdk INTERFACE cxx_std_20)
