dalle_layer(store
  USES base kernels io/fs io/image io/tensor_files io/checkpoint io/tokens config runtime nn data zero models compat)
