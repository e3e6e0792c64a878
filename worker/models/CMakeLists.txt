file(GLOB families CONFIGURE_DEPENDS *.cc */*.cc)
foreach(shared layers text_encoders tokenizers vae)
  add_subdirectory(${shared})
  list(FILTER families EXCLUDE REGEX "/${shared}/[^/]+$")
endforeach()

# Every other folder, so that a new family needs no line here.
tessera_library(models ATEN
  SOURCES ${families}
  DEPS tessera_api_proto tessera_prompt tessera_text_encoders tessera_tokenizers tessera_vae)
