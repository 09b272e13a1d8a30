dalle_layer(optim USES nn)
