tessera_library(samplers ATEN
  SOURCES ddim.cc ddpm.cc euler.cc flow.cc lcm.cc menu.cc multistep.cc noise_schedule.cc path.cc
          pndm.cc sigma_schedule.cc spacing.cc tokens.cc
  DEPS tessera_weights)
