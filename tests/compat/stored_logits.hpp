#pragma once

#include <filesystem>
#include <vector>

namespace dalle::test {

/// What a stored DALL-E model predicts for every image token of a token file with one caption a picture:
/// [samples, codes of a picture, num_image_tokens].
std::vector<float> stored_logits(const std::filesystem::path& model, const std::filesystem::path& tokens);

}  // namespace dalle::test
