dalle_layer(report
  USES base io/fs io/image io/checkpoint config comm runtime
  LIBRARIES nlohmann_json::nlohmann_json fmt::fmt Boost::headers)
