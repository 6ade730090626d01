# The tests build these themselves. This only shows them to the linter.
add_library(frozen_plugins OBJECT EXCLUDE_FROM_ALL v1/speech.cpp v1/text.cpp v1/vision.cpp)
target_include_directories(frozen_plugins PRIVATE v1)
