# A parallel build of HDF5 includes mpi.h.
dalle_layer(io/hdf5
  USES base io/fs
  LIBRARIES HDF5::HDF5 MPI::MPI_CXX)
