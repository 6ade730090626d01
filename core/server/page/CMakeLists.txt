# Joins the page's files into one document, and that into a source file.

function(plimsoll_read_page_files variable)
  set(joined "")
  foreach(name IN LISTS ARGN)
    file(READ ${name} text)
    string(APPEND joined "\n${text}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
  endforeach()
  # A browser does the same before it takes a digest.
  string(REPLACE "\r\n" "\n" joined "${joined}")
  set(${variable} "${joined}" PARENT_SCOPE)
endfunction()

# SHA-256 in base 64, by which a Content-Security-Policy names what may run.
function(plimsoll_page_digest variable text)
  set(alphabet ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/)
  string(SHA256 hex "${text}")
  set(digest "")
  foreach(bit RANGE 0 252 6)
    math(EXPR first "${bit} / 4")
    string(SUBSTRING "${hex}0" ${first} 2 pair)
    math(EXPR index "(0x${pair} >> (2 - ${bit} % 4)) & 63")
    string(SUBSTRING ${alphabet} ${index} 1 digit)
    string(APPEND digest ${digit})
  endforeach()
  set(${variable} "sha256-${digest}=" PARENT_SCOPE)
endfunction()

plimsoll_read_page_files(style page.css)
plimsoll_read_page_files(script common.js plan.js pool.js speech.js trial.js live.js)
plimsoll_read_page_files(document page.html)
plimsoll_page_digest(style_digest "${style}")
plimsoll_page_digest(script_digest "${script}")
string(CONFIGURE "${document}" document @ONLY)
configure_file(document.cpp.in document.cpp @ONLY)

add_library(plimsoll_page STATIC ${CMAKE_CURRENT_BINARY_DIR}/document.cpp)
target_include_directories(plimsoll_page PUBLIC ${PROJECT_SOURCE_DIR})
