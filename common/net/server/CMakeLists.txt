tessera_library(net_server DEPS tessera_net OpenSSL::SSL PkgConfig::microhttpd)
