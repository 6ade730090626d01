file(GLOB sources CONFIGURE_DEPENDS *.cpp)
plimsoll_add_plugin(whisper ${sources})
