add_subdirectory(grpc)
add_subdirectory(http)
add_subdirectory(openai)
add_subdirectory(page)
add_subdirectory(webui)

tessera_library(routes DEPS tessera_http tessera_openai tessera_page tessera_webui)
