# plimsoll_add_plugin(NAME SOURCE...) makes the target plugin_NAME, which builds NAME.so for `engine --plugin-dir`.
function(plimsoll_add_plugin name)
  if(NOT ARGN)
    message(FATAL_ERROR "plimsoll_add_plugin(${name}) has no sources: write plimsoll_add_plugin(${name} SOURCE...)")
  endif()
  set(target ${_PLIMSOLL_TARGET_PREFIX}plugin_${name})
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE plimsoll::sdk)
  # Results must not depend on where the compiler chooses to fuse a multiply and an add.
  target_compile_options(${target} PRIVATE -ffp-contract=off)

  # Hidden visibility alone would leave the standard library's templates exported.
  set(symbols ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin_symbols.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${symbols})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name} LINK_DEPENDS ${symbols}
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

  # A forgotten source fails here, and not in the engine. Clang's sanitizers leave their own symbols to the program.
  get_target_property(link_options ${target} LINK_OPTIONS)
  if(NOT "${CMAKE_CXX_FLAGS} ${link_options}" MATCHES "-fsanitize=")
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()
