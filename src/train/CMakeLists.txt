dalle_layer(train
  USES base kernels io/fs io/hdf5 io/image io/swap io/checkpoint io/tokens config comm runtime nn data optim zero compat store report
  LIBRARIES nlohmann_json::nlohmann_json fmt::fmt dalle_host)
