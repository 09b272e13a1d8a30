file(GLOB sources CONFIGURE_DEPENDS *.cpp core/*.cpp ops/*.cpp)
dalle_layer(kernels SOURCES ${sources} USES base)

add_subdirectory(check)
add_subdirectory(host)
add_subdirectory(cuda)
