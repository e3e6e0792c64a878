# CPack runs this on the tree that it is about to pack. Another machine has neither this one's
# LibTorch nor its releases of gRPC, Abseil and the rest, so the link goes and those come along.
set(tree ${CPACK_TEMPORARY_DIRECTORY})
file(REAL_PATH ${tree}/lib/tessera/torch torch)
file(REMOVE ${tree}/lib/tessera/torch)

file(GLOB programs ${tree}/bin/*)
list(FILTER programs EXCLUDE REGEX "/tessera-setup$")
file(GLOB modules ${tree}/lib/tessera/*.so)
file(GET_RUNTIME_DEPENDENCIES
  EXECUTABLES ${programs} MODULES ${modules} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES
    "^lib(c10|cublas|cudart|cudnn|cupti|torch)"
    # Every host has these, and keeps them patched.
    "^ld-linux" "^lib(c|crypto|dl|gcc_s|m|pthread|resolv|rt|ssl|stdc[+][+]|z)[.]so")
file(COPY ${libraries} DESTINATION ${tree}/lib/tessera FOLLOW_SYMLINK_CHAIN)

# Their licences come too, with those of the libraries that are compiled in from headers.
set(packages libasio-dev libcli11-dev libfmt-dev libgloo-dev librestinio-dev nlohmann-json3-dev)
list(TRANSFORM libraries REPLACE "^.*/lib/" "*/lib/" OUTPUT_VARIABLE patterns)
execute_process(COMMAND dpkg-query --search ${patterns} COMMAND cut -d: -f1
                OUTPUT_VARIABLE owners OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" owners "${owners}")
set(licences ${tree}/share/doc/tessera/licences)
# The packages' files refer to these for the full texts.
file(COPY /usr/share/common-licenses DESTINATION ${licences})
foreach(package IN LISTS packages owners)
  file(COPY_FILE /usr/share/doc/${package}/copyright ${licences}/${package})
endforeach()
file(GLOB torch_licences ${torch}-*.dist-info/licenses/*)
file(COPY ${torch_licences} DESTINATION ${licences}/libtorch)
