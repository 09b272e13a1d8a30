dalle_layer(compat
  USES base io/fs io/hdf5 io/image io/tensor_files io/checkpoint io/tokens config nn data models
  LIBRARIES nlohmann_json::nlohmann_json PkgConfig::yaml)
