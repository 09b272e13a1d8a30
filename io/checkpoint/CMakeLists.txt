dalle_layer(io/checkpoint
  USES base io/fs io/hdf5 io/tensor_files)
