dalle_layer(io/swap
  USES base io/fs
  LIBRARIES PkgConfig::liburing)
