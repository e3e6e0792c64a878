set(page ${CMAKE_CURRENT_SOURCE_DIR}/static)
file(GLOB_RECURSE page_files CONFIGURE_DEPENDS
     ${page}/*.css ${page}/*.html ${page}/*.js ${page}/*.svg)
add_custom_command(OUTPUT web_assets.inc
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${page} -DOUT=web_assets.inc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${page_files})

tessera_library(page SOURCES assets.cc ${CMAKE_CURRENT_BINARY_DIR}/web_assets.inc)
target_include_directories(tessera_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
