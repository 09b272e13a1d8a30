dalle_layer(comm
  SOURCES launcher.cpp local_collectives.cpp mpi_collectives.cpp signals.cpp stall_watchdog.cpp world.cpp
  USES kernels
  LIBRARIES dalle_host MPI::MPI_C)
target_compile_definitions(dalle_comm PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
