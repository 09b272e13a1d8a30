dalle_layer(zero USES comm nn io optim)
