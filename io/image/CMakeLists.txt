dalle_layer(io/image
  USES base io/fs
  LIBRARIES JPEG::JPEG PkgConfig::utf8proc PkgConfig::webp PNG::PNG)
