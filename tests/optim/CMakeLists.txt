dalle_test(optim SOURCES loss_scaler_test.cpp schedule_test.cpp LIBRARIES dalle_optim)
