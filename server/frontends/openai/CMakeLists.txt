tessera_library(openai DEPS tessera_http)
