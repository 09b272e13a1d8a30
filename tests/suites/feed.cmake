# How pictures reach a device.
add_library(feed_tests OBJECT data/picture_feed_test.cpp)
target_link_libraries(feed_tests PUBLIC dalle_commands dalle_host test_support)
dalle_test(feed SOURCES kernels/on_host.cpp report/data_waits_test.cpp LIBRARIES feed_tests)
if(DALLE_HPC_HAS_CUDA)
  dalle_test(feed_cuda_sim SOURCES kernels/on_cuda.cpp LIBRARIES feed_tests dalle_cuda_sim LABELS cuda_sim)
  set_tests_properties(feed_cuda_sim PROPERTIES ENVIRONMENT DALLE_SIM_MULTIPROCESSORS=1)
endif()
