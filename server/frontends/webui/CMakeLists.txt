tessera_library(webui DEPS tessera_http)
