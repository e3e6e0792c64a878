# Makes the build fail on an include that runs against the libraries' links: a folder may include
# from those whose libraries its own targets link, however indirectly. Linking alone would miss
# whatever is only in a header. Include this after the last target.

function(tessera_linked_folders target result)
  set(pending ${target})
  set(seen "")
  set(folders "")
  while(pending)
    list(POP_FRONT pending next)
    if(NOT next MATCHES "^tessera" OR next IN_LIST seen)
      continue()
    endif()
    list(APPEND seen ${next})
    get_target_property(folder ${next} SOURCE_DIR)
    get_target_property(links ${next} LINK_LIBRARIES)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    list(APPEND folders ${folder})
    if(links)
      list(APPEND pending ${links})
    endif()
  endwhile()
  set(${result} ${folders} PARENT_SCOPE)
endfunction()

set(arrows "")
set(pending client common server worker)
while(pending)
  list(POP_FRONT pending folder)
  get_directory_property(below DIRECTORY ${folder} SUBDIRECTORIES)
  list(APPEND pending ${below})
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  set(allowed "")
  foreach(target IN LISTS targets)
    tessera_linked_folders(${target} folders)
    list(APPEND allowed ${folders})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  string(APPEND arrows "set(allowed_${folder} \"${allowed}\")\n")
endwhile()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/arrows.cmake CONTENT "${arrows}")

set(patterns "")
foreach(folder client common server worker)
  list(APPEND patterns ${folder}/*.cc ${folder}/*.cu ${folder}/*.h)
endforeach()
file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${patterns})
add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/arrows.checked
  COMMAND ${CMAKE_COMMAND} -DARROWS=${PROJECT_BINARY_DIR}/arrows.cmake -P cmake/CheckArrows.cmake ${sources}
  COMMAND ${CMAKE_COMMAND} -E touch ${PROJECT_BINARY_DIR}/arrows.checked
  DEPENDS ${sources} cmake/CheckArrows.cmake ${PROJECT_BINARY_DIR}/arrows.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Checking that includes follow the links"
  VERBATIM)
add_custom_target(arrows ALL DEPENDS ${PROJECT_BINARY_DIR}/arrows.checked)
add_dependencies(tessera arrows)
