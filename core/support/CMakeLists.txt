plimsoll_library(support fmt::fmt ${CMAKE_DL_LIBS})
target_link_libraries(plimsoll_support PRIVATE PkgConfig::utf8proc)
