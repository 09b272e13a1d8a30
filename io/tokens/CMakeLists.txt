dalle_layer(io/tokens
  USES base io/fs io/hdf5 io/tensor_files
  LIBRARIES nlohmann_json::nlohmann_json PkgConfig::utf8proc)
