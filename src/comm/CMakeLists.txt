dalle_layer(comm
  SOURCES backend.cpp gpu_choice.cpp launcher.cpp local_collectives.cpp mpi_collectives.cpp signals.cpp threads.cpp vigil.cpp world.cpp
  USES kernels
  LIBRARIES dalle_host MPI::MPI_C ${CMAKE_DL_LIBS})
target_compile_definitions(dalle_comm PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
