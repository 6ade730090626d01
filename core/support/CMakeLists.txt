plimsoll_library(support fmt::fmt ${CMAKE_DL_LIBS})
