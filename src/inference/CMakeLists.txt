dalle_layer(inference
  USES base kernels io/fs io/hdf5 io/image config runtime nn data zero models compat store
  LIBRARIES nlohmann_json::nlohmann_json)
