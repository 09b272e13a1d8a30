dalle_layer(io/tensor_files
  USES base io/fs io/hdf5
  LIBRARIES nlohmann_json::nlohmann_json ZLIB::ZLIB)
