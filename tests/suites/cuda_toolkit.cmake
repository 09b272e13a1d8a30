add_test(NAME old_toolkit COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/old_toolkit ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR})
