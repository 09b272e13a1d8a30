dalle_layer(kernels SOURCES attention_pattern.cpp counting_device.cpp device.cpp flops.cpp image_checks.cpp operand_checks.cpp operation.cpp pool.cpp tensor.cpp USES base)

add_subdirectory(check)
add_subdirectory(host)
add_subdirectory(cuda)
