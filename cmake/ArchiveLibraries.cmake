# CPack runs this on the tree that it is about to pack. Another machine has neither this one's
# LibTorch nor its releases of gRPC, Abseil and the rest, so the link goes and those come along.
set(tree ${CPACK_TEMPORARY_DIRECTORY})
file(REMOVE ${tree}/lib/tessera/torch)

file(GLOB programs ${tree}/bin/*)
list(FILTER programs EXCLUDE REGEX "/tessera-setup$")
file(GLOB modules ${tree}/lib/tessera/*.so)
file(GET_RUNTIME_DEPENDENCIES
  EXECUTABLES ${programs} MODULES ${modules} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES
    "^lib(c10|cublas|cudart|torch)"
    # Every host has these, and keeps them patched.
    "^ld-linux" "^lib(c|crypto|dl|gcc_s|m|pthread|resolv|rt|ssl|stdc[+][+]|z)[.]so")
file(COPY ${libraries} DESTINATION ${tree}/lib/tessera FOLLOW_SYMLINK_CHAIN)
